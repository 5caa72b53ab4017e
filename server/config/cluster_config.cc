#include "server/config/cluster_config.h"

#include <utility>

#include "core/toml_reader.h"
#include "server/config/job_config.h"

namespace fedpress {

std::optional<std::string> WhyNotSplit(const JobConfig& job) {
  const AggregationConfig& aggregation = job.aggregation;
  if (aggregation.strategy->traits().needs_every_update)
    return aggregation.name + " needs every update in one place, and a relay sends only a sum";
  if (job.round_rules.IsAsynchronous())
    return "fedbuff takes updates to many versions, and a relay adds up those to one";
  if (job.privacy.secure)
    return "the masks of secure aggregation cancel only in the sum of the whole cohort";
  if (job.privacy.IsDifferential() && job.privacy.ServerAddsNoise())
    return "central noise must cover exactly what is summed, and a relay's sum is rounded after "
           "its updates are clipped";
  if (job.round_rules.min_waiting > 0)
    return "selection.min_waiting counts the clients of one server; use selection.wait";
  return std::nullopt;
}

ClusterConfig ClusterConfig::Read(TomlReader& table, TomlReader& tls, const JobConfig& job) {
  ClusterConfig config;
  for (const std::string& text :
       table.TextList("etcd", /*may_be_empty=*/true).value_or(std::vector<std::string>())) {
    const std::vector<Address> addresses =
        table.Check("etcd", Address::ParseList(text)).value_or(std::vector<Address>());
    config.etcd.insert(config.etcd.end(), addresses.begin(), addresses.end());
  }
  config.name = table.Text("name").value_or(config.name);
  config.lease =
      std::chrono::ceil<std::chrono::seconds>(table.Duration("lease").value_or(config.lease));
  if (config.lease < std::chrono::seconds(2) || config.lease > std::chrono::hours(1))
    table.Fail("lease", "must be from 2 s to 1 h");
  for (const auto& [key, path] : {std::pair{"etcd_ca", &config.etcd_ca},
                                  {"etcd_certificate", &config.etcd_certificate},
                                  {"etcd_key", &config.etcd_key}}) {
    if (const std::optional<std::string> text = table.Text(key))
      *path = table.PathFrom(key, *text, job.folder);
  }
  if (config.etcd_certificate.has_value() != config.etcd_key.has_value() ||
      (config.etcd_key && !config.etcd_ca)) {
    table.Fail("etcd_certificate", "it goes together with etcd_key, and both need etcd_ca");
  }
  config.relay_timeout = table.Duration("relay_timeout").value_or(config.relay_timeout);
  if (config.relay_timeout < std::chrono::seconds(1))
    table.Fail("relay_timeout", "must be at least 1 s");
  if (const std::optional<std::string> why = WhyNotSplit(job); why && !job.tls.relays.empty())
    tls.Fail("relays", *why);
  return config;
}

}  // namespace fedpress
