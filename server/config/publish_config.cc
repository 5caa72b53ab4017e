#include "server/config/publish_config.h"

#include <algorithm>
#include <array>

#include "core/toml_reader.h"
#include "server/config/job_config.h"

namespace fedpress {
namespace {

// In the order of PublishPolicy.
constexpr std::array<std::string_view, 4> kPolicyNames = {"none", "newest", "best", "picked"};

void CheckBest(TomlReader& table, const JobConfig& job) {
  if (!job.evaluation.best_metric) return table.Fail("model", R"("best" needs evaluation.best)");
  if (job.privacy.IsDifferential() && job.evaluation.rules) {
    table.Fail("model",
               R"("best" would tell every client which round the clients' exact evaluations )"
               "favour, which the privacy account does not cover; evaluate with "
               R"(evaluation.command alone, or publish "newest")");
  }
}

}  // namespace

std::string_view NameOf(PublishPolicy policy) {
  return kPolicyNames.at(static_cast<size_t>(policy));
}

PublishConfig PublishConfig::Read(TomlReader& table, const JobConfig& job) {
  PublishConfig config;
  if (const auto name = table.Choice("model", {kPolicyNames.begin(), kPolicyNames.end()}))
    config.model =
        static_cast<PublishPolicy>(std::ranges::find(kPolicyNames, *name) - kPolicyNames.begin());
  if (config.model == PublishPolicy::kBest) CheckBest(table, job);
  if (config.model != PublishPolicy::kPicked)
    config.interval = table.Duration("interval").value_or(config.interval);
  table.RefuseUnread("interval", "an admin's pick is published at once");
  config.keep = table.Integer("keep", 1, 100).value_or(config.keep);
  config.signature_lifetime =
      table.Duration("signature_lifetime").value_or(config.signature_lifetime);
  if (config.signature_lifetime < std::chrono::seconds(4))
    table.Fail("signature_lifetime", "must be at least 4 s");
  return config;
}

}  // namespace fedpress
