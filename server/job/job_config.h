// A job file, parsed. docs/job-file.md describes each key.

#ifndef FEDPRESS_SERVER_JOB_JOB_CONFIG_H_
#define FEDPRESS_SERVER_JOB_JOB_CONFIG_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compression/codec_spec.h"
#include "core/address.h"
#include "core/file.h"
#include "fedpress/config.h"
#include "fedpress/tensor.h"
#include "server/identity/tls_config.h"
#include "server/round/round.h"

namespace fedpress {

using CodecList = std::vector<CodecSpec>;  // In order of preference.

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

struct Limits {
  size_t connections = 20'000;
  size_t requests_per_second = 1000;    // From one client.
  uint64_t transfer_bytes = 128 << 20;  // The memory for transfers under way.
  Milliseconds stall_timeout = std::chrono::minutes(1);
};

struct JobConfig {
  // [server]
  Address listen;
  Address address;  // What clients dial.
  std::optional<Address> monitor;
  Path state_dir;
  bool insecure = false;
  size_t threads = 1;
  size_t keep_checkpoints = 20;  // 0 keeps all.

  TlsConfig tls;
  Limits limits;

  // [job]
  std::vector<Path> model;
  uint32_t rounds = 0;
  RoundRules round_rules;
  uint64_t seed = 0;
  Config task_config;

  // [compression]
  CodecRegistry registry;
  CodecList download;
  CodecList upload;
  CodecList patch;  // One codec at most.
  uint64_t min_elements = 0;

  std::vector<LayerRule> layers;

  // File, line and key, by key, for the settings that can fail only when they are used.
  std::map<std::string, std::string> where;
};

// A failure gives the line and the key. Paths come back joined to the file's folder.
Result<JobConfig> ReadJobFile(const Path& path);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_JOB_JOB_CONFIG_H_
