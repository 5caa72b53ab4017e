#include "server/config/job_config.h"

#include <algorithm>
#include <iterator>
#include <sstream>
#include <thread>

#include "core/errors.h"
#include "core/report.h"
#include "core/tensor_type.h"
#include "core/text.h"
#include "core/toml_reader.h"
#include "server/config/aggregation_config.h"
#include "server/config/misplaced_keys.h"
#include "server/config/selection_config.h"

namespace fedpress {
namespace {

using std::chrono::milliseconds;

constexpr int64_t kMaxCount = 1'000'000'000;

enum class Direction : uint8_t { kDownload, kUpload, kPatch };

Result<CodecSpec> ParseJobCodec(const std::string& text, Direction direction,
                                const CodecRegistry& registry) {
  ASSIGN_OR_RETURN(CodecSpec spec, ParseCodecSpec(text, registry));
  if (!spec.traits.unfit_for_training.empty()) {
    return InvalidArgument("codec {}: {}", Quoted(text), spec.traits.unfit_for_training);
  }
  if (spec.traits.updates_only && direction == Direction::kDownload) {
    return InvalidArgument("codec {} suits only updates: it leaves out too much to carry a model",
                           Quoted(text));
  }
  if (spec.traits.unbiased && direction == Direction::kPatch) {
    return InvalidArgument(
        "codec {} rounds at random, which only adds noise to patches: each makes up for the last",
        Quoted(text));
  }
  return spec;
}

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
    ReadEvaluation(root.Table("evaluation"));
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
    ReadCompression(root.Table("compression"));
    for (TomlReader* layer : root.Tables("layer")) ReadLayer(*layer);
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

  void ReadEvaluation(TomlReader& table) {
    EvaluationConfig& evaluation = config_.evaluation;
    evaluation.command = ReadCommand(table, config_.folder);
    config_.where["evaluation.command"] = table.Where("command");
    evaluation.has_hook = config_.hooks.evaluate;
    if (evaluation.has_hook && evaluation.command)
      table.Fail("command", "the evaluate hook takes its place");
    if (const auto clients = table.Integer("clients", 1, kMaxCount)) {
      evaluation.rules = {
          .clients_per_round = static_cast<size_t>(*clients),
          .min_clients = 0,
          .timeout = ReadPeriod(table, "timeout").value_or(config_.round_rules.timeout),
          .lease = config_.round_rules.lease};
      evaluation.lossless = table.Boolean("lossless").value_or(true);
    }
    if (evaluation.IsOn()) {
      evaluation.every = static_cast<uint32_t>(
          table.Integer("every", 1, kMaxCount).value_or(evaluation.has_hook ? 1 : 0));
      evaluation.best_metric = table.Text("best");
    }
    if (evaluation.best_metric) {
      const std::optional<std::string> goal = table.Choice("goal", {"max", "min"});
      if (!goal) table.Fail("goal", R"(required with best: "max" or "min")");
      evaluation.higher_is_better = goal == "max";
      evaluation.patience = table.Integer("patience", 1, kMaxCount);
      if (evaluation.every == 0) table.Fail("best", "only the final model is evaluated; set every");
    }
    for (const char* key : {"timeout", "lossless"})
      table.RefuseUnread(key, "it needs evaluation.clients");
    for (const char* key : {"every", "best"})
      table.RefuseUnread(
          key, R"(it needs evaluation.clients or evaluation.command, or "evaluate" in job.hooks)");
    for (const char* key : {"goal", "patience"})
      table.RefuseUnread(key, "it needs evaluation.best");
  }

  void ReadCompression(TomlReader& table) {
    for (const std::string& plugin :
         table.TextList("plugins").value_or(std::vector<std::string>{})) {
      config_.plugins.push_back(table.PathFrom("plugins", plugin, config_.folder));
      const Status loaded = config_.registry.Load(config_.plugins.back());
      if (!loaded.ok()) table.Fail("plugins", loaded.message());
    }
    const auto or_none = [&](const char* spec) {
      return CodecList{*ParseCodecSpec(spec, config_.registry), NoCompression()};
    };
    config_.download =
        ReadCodecs(table, Direction::kDownload).value_or(or_none(kDefaultDownloadSpec));
    const std::optional<CodecList> upload = ReadCodecs(table, Direction::kUpload);
    const std::optional<CodecList> patch = ReadPatchCodec(table);
    config_.upload = upload.value_or(or_none(kDefaultUploadSpec));
    config_.patch = patch.value_or(CodecList{});
    config_.budget_bits = table.Number("budget_bits", "[0.01, 8]");
    config_.where["compression.budget_bits"] = table.Where("budget_bits");
    if (config_.budget_bits && (upload || patch)) {
      table.Fail(upload ? "upload" : "patch",
                 "compression.budget_bits chooses this codec; remove one of the two, or name the "
                 "codec in a [[layer]] rule");
    }
    config_.min_elements = ReadMinElements(table).value_or(1024);
  }

  void ReadLayer(TomlReader& table) {
    const std::optional<std::string> match = table.Text("match");
    if (!match) table.Fail("match", R"(required, as in match = "backbone.*")");
    LayerRule rule{.match = match.value_or(""),
                   .download = ReadCodecs(table, Direction::kDownload),
                   .upload = ReadCodecs(table, Direction::kUpload),
                   .min_elements = ReadMinElements(table),
                   .patch = ReadPatchCodec(table),
                   .same_as = table.Text("same_as"),
                   .where = table.Where("match")};
    if (const auto role = table.Text("role")) rule.role = table.Check("role", ParseRole(*role));

    const auto refuse_unused = [&](const std::string& key, const std::optional<CodecList>& list,
                                   bool travels) {
      if (!list) return;
      if (!travels) table.Fail(key, fmt::format("a {} tensor has no {}", NameOf(*rule.role), key));
      for (const CodecSpec& spec : *list) {
        if (rule.role && IsUploaded(*rule.role) && rule.role != Role::kTrainable &&
            !spec.info.lossless) {
          table.Fail(key, fmt::format("{}s travel lossless, and \"{}\" is not", NameOf(*rule.role),
                                      spec.text));
        }
      }
    };
    refuse_unused("download", rule.download, rule.role != Role::kLocal);
    refuse_unused("upload", rule.upload, rule.role != Role::kLocal && rule.role != Role::kFrozen);
    if (rule.patch && rule.role.value_or(Role::kTrainable) != Role::kTrainable)
      table.Fail("patch", "only trainable tensors are patched");
    if (rule.same_as &&
        (rule.role || rule.download || rule.upload || rule.patch || rule.min_elements)) {
      table.Fail("same_as", "a tied name takes its role and codecs from the tensor that it names");
    }
    config_.layers.push_back(std::move(rule));
  }

  std::optional<CodecList> ReadCodecs(TomlReader& table, Direction direction) const {
    const std::string key = direction == Direction::kDownload ? "download" : "upload";
    const auto texts = table.TextList(key);
    if (!texts) return std::nullopt;
    CodecList list;
    for (const std::string& text : *texts) {
      if (auto spec = table.Check(key, ParseJobCodec(text, direction, config_.registry))) {
        list.push_back(*std::move(spec));
      }
    }
    return list;
  }

  std::optional<CodecList> ReadPatchCodec(TomlReader& table) const {
    const std::optional<std::string> text = table.Text("patch");
    if (!text) return std::nullopt;
    if (Trimmed(*text).empty()) return CodecList{};
    const auto spec =
        table.Check("patch", ParseJobCodec(*text, Direction::kPatch, config_.registry));
    return spec ? CodecList{*spec} : CodecList{};
  }

  static std::optional<uint64_t> ReadMinElements(TomlReader& table) {
    return table.Integer("min_elements", 0, kMaxElements);
  }

  static std::optional<milliseconds> ReadPeriod(TomlReader& table, const std::string& key) {
    const std::optional<milliseconds> period = table.Duration(key);
    if (period && *period < milliseconds(100)) table.Fail(key, "must be at least 100 ms");
    return period;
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
