// A job file, parsed. docs/reference/job-file.md describes each key.

#ifndef FEDPRESS_SERVER_CONFIG_JOB_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_JOB_CONFIG_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compression/codec_spec.h"
#include "core/file.h"
#include "core/toml_overrides.h"
#include "fedpress/tensor.h"
#include "server/aggregation/strategy.h"
#include "server/config/eligibility.h"
#include "server/config/hooks_config.h"
#include "server/config/host_config.h"
#include "server/config/privacy_config.h"
#include "server/config/publish_config.h"
#include "server/config/task_config.h"
#include "server/scheduling/round.h"

namespace fedpress {

using CodecList = std::vector<CodecSpec>;  // In order of preference.

// The codecs of a job whose file names none. Manifests state both as plain `quant`, as they did in
// the first release. So a relay of that release agrees with its root on the manifest, and a client
// can move between them in mid-task.
inline constexpr const char* kDefaultDownloadSpec = "quant:block=auto";
inline constexpr const char* kDefaultUploadSpec = "quant:zero=exact";

struct LayerRule {
  std::string match;
  std::optional<Role> role;
  std::optional<CodecList> download;
  std::optional<CodecList> upload;
  std::optional<uint64_t> min_elements;
  std::optional<CodecList> patch;  // One codec, or none to turn patches off.
  std::optional<std::string> same_as;
  std::string where;  // For messages: "job.toml:30: layer.match".
};

struct EvaluationConfig {
  bool IsOn() const { return rules || IsOnServer(); }
  bool IsOnServer() const { return command || has_hook; }

  uint32_t every = 0;               // Rounds; the final model is evaluated in any case.
  std::optional<RoundRules> rules;  // For evaluation on clients.
  bool lossless = true;
  std::optional<Command> command;
  bool has_hook = false;
  std::optional<std::string> best_metric;
  bool higher_is_better = false;
  std::optional<uint32_t> patience;
};

struct JobConfig : HostConfig {
  // The programs that the job runs, by their keys.
  std::map<std::string, Command> Commands() const;

  // The files that the settings name, apart from the model. Not all need exist.
  std::set<Path> Files() const;

  std::string job_tables;  // The file without the server's tables, as TOML, with its overrides.
  std::string document;    // For relays: the same, with what they need of those tables.

  // [job]
  std::string name;
  std::vector<Path> model;
  uint32_t rounds = 0;
  RoundRules round_rules;
  uint64_t seed = 0;
  TaskConfig task_config;
  HooksConfig hooks;

  Eligibility eligibility;
  ParticipationLimits participation;
  AggregationConfig aggregation;
  EvaluationConfig evaluation;
  PrivacyConfig privacy;
  PublishConfig publish;

  // [compression]
  std::vector<Path> plugins;
  CodecRegistry registry;
  CodecList download;
  CodecList upload;
  CodecList patch;  // One codec at most.
  uint64_t min_elements = 0;
  std::optional<double> budget_bits;  // In place of `upload` and `patch`.

  std::vector<LayerRule> layers;

  std::set<std::string> keys;         // All that the parser knows, in the tables that the file has.
  std::vector<std::string> warnings;  // Of what is allowed, but probably not meant.
};

Status CheckJobName(const std::string& name);

// The name of a job whose file is in `folder` and states none.
std::string DefaultJobName(const Path& folder);

// Commands take a job file or a credentials file in the same place.
bool IsCredentials(const toml::table& document);

std::string TomlText(const toml::table& table);

// A failure gives the line and the key. Paths come back joined to the file's folder.
Result<JobConfig> ReadJobFile(const Path& path, const std::vector<Override>& overrides = {});

// The same for a file that has been parsed. `name` is for messages.
Result<JobConfig> ParseJob(toml::table document, const std::string& name, const Path& folder,
                           const std::vector<Override>& overrides);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_JOB_CONFIG_H_
