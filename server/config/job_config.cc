#include "server/config/job_config.h"

#include <algorithm>
#include <iterator>
#include <sstream>
#include <thread>

#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "core/toml_reader.h"
#include "server/config/aggregation_config.h"
#include "server/config/common_values.h"
#include "server/config/compression_config.h"
#include "server/config/evaluation_config.h"
#include "server/config/misplaced_keys.h"
#include "server/config/selection_config.h"

namespace fedpress {
namespace {

using std::chrono::milliseconds;

// Whether listening on the first takes the second too.
bool Covers(const Address& wide, const Address& narrow) {
  const bool is_ipv4 = narrow.host.find(':') == std::string::npos && IsIpAddress(narrow.host);
  return wide.port == narrow.port &&
         (wide.host == narrow.host || wide.host == "::" || (wide.IsWildcard() && is_ipv4));
}

// Reads each table of the file into the config. Mistakes collect in the readers.
class JobFileParser {
 public:
  explicit JobFileParser(Path folder) { config_.folder = std::move(folder); }

  JobConfig Parse(TomlReader& root) && {
    TomlReader& server = root.Table("server");
    ReadServer(server);
    config_.https = HttpsConfig::Read(server, root.Table("https"), config_.insecure);
    config_.where["server.https"] = server.Where("https");
    CheckPortsDiffer(server);
    TomlReader& tls = root.Table("tls");
    config_.tls = TlsConfig::Read(tls, config_.folder);
    config_.enrolment = EnrolmentConfig::Read(root.Table("enrolment"), config_.folder, config_.tls);
    ReadLimits(root.Table("limits"));
    config_.submissions = SubmissionsConfig::Read(root.Table("submissions"), config_.folder);
    ReadJob(root.Table("job"));
    ReadSelection(root.Table("selection"), config_);
    ReadEvaluation(root.Table("evaluation"), config_);
    TomlReader& aggregation = root.Table("aggregation");
    config_.where["aggregation.command"] = aggregation.Where("command");
    ReadAggregation(aggregation, config_);
    config_.privacy = PrivacyConfig::Read(root.Table("privacy"), aggregation, config_);
    config_.aggregation.is_private = config_.privacy.IsOn();
    config_.round_rules.holds_clients = config_.privacy.secure;
    if (config_.evaluation.rules)
      config_.evaluation.rules->holds_clients = config_.privacy.smallest_evaluation > 0;
    config_.publish = PublishConfig::Read(root.Table("publish"), config_);
    config_.cluster = ClusterConfig::Read(root.Table("cluster"), tls, config_);
    ReadCompression(root.Table("compression"), config_);
    for (TomlReader* layer : root.Tables("layer")) ReadLayer(*layer, config_);
    return std::move(config_);
  }

 private:
  void ReadServer(TomlReader& table) {
    const auto address = [&](const std::string& key, const std::string& text) {
      config_.where["server." + key] = table.Where(key);
      return table.Check(key, Address::Parse(text)).value_or(Address{});
    };
    config_.listen = address("listen", table.Text("listen").value_or("127.0.0.1:7878"));
    Address dialled = config_.listen;
    if (dialled.IsWildcard()) dialled.host = "localhost";
    config_.address = Joined(table.TextList("address").value_or(std::vector{dialled.ToString()}));
    table.Check("address", Address::ParseList(config_.address));
    const std::string monitor = table.Text("monitor").value_or("127.0.0.1:7879");
    if (!Trimmed(monitor).empty()) config_.monitor = address("monitor", monitor);

    const std::string state_dir = table.Text("state_dir").value_or("state");
    if (state_dir.empty()) table.Fail("state_dir", "expected a path, got an empty string");
    config_.state_dir = table.PathFrom("state_dir", state_dir, config_.folder);
    config_.insecure = table.Boolean("insecure").value_or(false);
    config_.logs_json = table.Choice("log_format", {"text", "json"}) == "json";
    config_.keep_checkpoints =
        table.Integer("keep_checkpoints", 0, kMaxCount).value_or(config_.keep_checkpoints);
    config_.threads =
        static_cast<size_t>(table.Integer("threads", 1, 1024)
                                .value_or(std::max(1U, std::thread::hardware_concurrency())));
  }

  void CheckPortsDiffer(TomlReader& table) const {
    std::vector<std::pair<const char*, Address>> taken;
    for (const auto& [key, address] : {std::pair{"listen", std::optional(config_.listen)},
                                       {"monitor", config_.monitor},
                                       {"https", config_.https.listen}}) {
      if (!address || address->port == 0) continue;
      for (const auto& [other_key, other] : taken) {
        if (Covers(other, *address) || Covers(*address, other))
          table.Fail(key, fmt::format("server.{} has this address", other_key));
      }
      taken.emplace_back(key, *address);
    }
  }

  void ReadLimits(TomlReader& table) {
    Limits& limits = config_.limits;
    limits.connections = table.Integer("connections", 1, kMaxCount).value_or(limits.connections);
    limits.requests_per_second =
        table.Integer("requests_per_second", 1, kMaxCount).value_or(limits.requests_per_second);
    limits.transfer_bytes =
        table.Integer("transfer_mib", 1, kMaxCount).value_or(limits.transfer_bytes >> 20) << 20;
    limits.stall_timeout = ReadPeriod(table, "stall_timeout").value_or(limits.stall_timeout);
  }

  void ReadJob(TomlReader& table) {
    config_.name = table.Text("name").value_or(DefaultJobName(config_.folder));
    if (const Status fits = CheckJobName(config_.name); !fits.ok())
      table.Fail("name", fits.message());
    const auto model = table.TextList("model");
    if (!model) table.Fail("model", R"(required, as in model = "model.safetensors")");
    for (const std::string& path : model.value_or(std::vector<std::string>{})) {
      config_.model.push_back(table.PathFrom("model", path, config_.folder));
    }
    config_.where["job.model"] = table.Where("model");
    config_.rounds = static_cast<uint32_t>(table.Integer("rounds", 1, kMaxCount).value_or(20));
    config_.seed = static_cast<uint64_t>(table.Integer("seed", 0, INT64_MAX).value_or(0));

    RoundRules& rules = config_.round_rules;
    const int64_t clients = table.Integer("clients_per_round", 1, kMaxCount).value_or(10);
    const int64_t min_clients = table.Integer("min_clients", 1, kMaxCount).value_or(clients);
    if (min_clients > clients) {
      table.Fail("min_clients", fmt::format("{} is more than clients_per_round, which is {}",
                                            min_clients, clients));
    }
    rules.clients_per_round = static_cast<size_t>(clients);
    rules.min_clients = static_cast<size_t>(min_clients);
    rules.timeout = ReadPeriod(table, "round_timeout").value_or(rules.timeout);
    rules.lease = ReadPeriod(table, "task_lease")
                      .value_or(std::clamp(rules.timeout / 3, milliseconds(1000), rules.lease));
    rules.grace = table.Duration("grace");

    config_.task_config = TaskConfig::Read(table);
    config_.hooks = HooksConfig::Read(table);
    config_.where["job.hooks"] = table.Where("hooks");
  }

  JobConfig config_;
};

// A relay refuses keys that it does not know, and starts over when any changes. So it gets no more
// than it needs.
std::string DocumentForRelays(toml::table job, toml::table host) {
  job["job"].as_table()->erase("name");
  job.erase("publish");
  if (toml::table* tls = host["tls"].as_table()) tls->erase("admins");
  for (const char* name : {"tls", "limits", "cluster"}) {
    if (toml::table* table = host[name].as_table()) job.insert(name, std::move(*table));
  }
  return TomlText(job);
}

}  // namespace

std::map<std::string, Command> JobConfig::Commands() const {
  std::map<std::string, Command> commands;
  if (const auto rule = aggregation.strategy->traits().command)
    commands["aggregation.command"] = *rule;
  if (evaluation.command) commands["evaluation.command"] = *evaluation.command;
  return commands;
}

std::set<Path> JobConfig::Files() const {
  std::set<Path> files(plugins.begin(), plugins.end());
  files.insert(submissions.plugins.begin(), submissions.plugins.end());
  for (const OutsideClient& client : tls.clients) files.insert(client.ca);
  files.insert({tls.PublisherFile("crt"), tls.PublisherFile("key")});
  if (tls.enrolment) files.insert({tls.enrolment->certificate, tls.enrolment->key});
  for (const ProviderConfig& provider : enrolment.providers) {
    if (provider.ca) files.insert(*provider.ca);
  }
  for (const std::optional<Path>& file : std::initializer_list<std::optional<Path>>{
           tls.ca, tls.ca_key, tls.certificate, tls.key, tls.server_ca, tls.revoked,
           cluster.etcd_ca, cluster.etcd_certificate, cluster.etcd_key}) {
    if (file && !file->empty()) files.insert(*file);
  }
  return files;
}

Status CheckJobName(const std::string& name) {
  if (name == kAnyJob) return InvalidArgument("no job can be named *, which stands for any job");
  return CheckPlainName("job name", name, 100);
}

std::string DefaultJobName(const Path& folder) {
  const std::string name = Absolute(folder / ".").lexically_normal().parent_path().filename();
  return CheckJobName(name).ok() ? name : "main";
}

std::string TomlText(const toml::table& table) { return (std::ostringstream() << table).str(); }

bool IsCredentials(const toml::table& document) {
  const auto server = document["server"];
  return (server.is_string() || server.is_array()) && !document["job"].is_table();
}

Result<JobConfig> ReadJobFile(const Path& path, const std::vector<Override>& overrides) {
  ASSIGN_OR_RETURN(toml::table document, ParseTomlFile(path));
  if (IsCredentials(document)) {
    return InvalidArgument(
        "{} has a client's or an admin's credentials, and this needs the server's job file",
        path.string());
  }
  return ParseJob(std::move(document), path.string(), path.parent_path(), overrides);
}

Result<JobConfig> ParseJob(toml::table document, const std::string& name, const Path& folder,
                           const std::vector<Override>& overrides) {
  for (const Override& change : overrides) RETURN_IF_ERROR(Apply(change, document));
  TomlReader root(&document, name);
  JobConfig config = JobFileParser(folder).Parse(root);
  RETURN_IF_ERROR(root.Finish());
  for (const std::string& key : root.KnownKeys()) config.keys.insert(key);
  config.warnings = root.Warnings();
  std::ranges::move(FindMisplacedKeys(document, name, config.keys),
                    std::back_inserter(config.warnings));
  toml::table host = TakeHostTables(document);
  config.tables = TomlText(host);
  config.job_tables = TomlText(document);
  config.document = DocumentForRelays(std::move(document), std::move(host));
  return config;
}

}  // namespace fedpress
