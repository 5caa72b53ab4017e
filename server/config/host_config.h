#ifndef FEDPRESS_SERVER_CONFIG_HOST_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_HOST_CONFIG_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/address.h"
#include "core/file.h"
#include "core/toml_parser.h"
#include "server/auth/tls_config.h"
#include "server/config/cluster_config.h"
#include "server/config/enrolment_config.h"
#include "server/config/https_config.h"
#include "server/config/submissions_config.h"
#include "server/system/clock.h"

namespace fedpress {

struct Limits {
  size_t connections = 20'000;
  size_t requests_per_second = 1000;    // From one client.
  uint64_t transfer_bytes = 128 << 20;  // The memory for transfers under way.
  Milliseconds stall_timeout = std::chrono::minutes(1);
};

// The part of a job file that is about the server. All of a server's jobs have that of the file
// which it was started with, apart from the state folder.
struct HostConfig {
  Path folder;         // The file's.
  std::string tables;  // This part as TOML, with its overrides.
  bool is_relay = false;

  // [server]
  Address listen;
  std::string address;  // What clients dial: one, or several with commas.
  std::optional<Address> monitor;
  Path state_dir;
  bool insecure = false;
  bool logs_json = false;
  size_t threads = 1;
  size_t keep_checkpoints = 20;  // 0 keeps all.

  HttpsConfig https;
  TlsConfig tls;
  EnrolmentConfig enrolment;
  Limits limits;
  ClusterConfig cluster;
  SubmissionsConfig submissions;

  // File, line and key, by key, for the settings that can fail only when they are used.
  std::map<std::string, std::string> where;
};

// Moves the server's tables out of a job file.
toml::table TakeHostTables(toml::table& document);

// The keys of the server's tables that differ, such as "tls.admins".
std::vector<std::string> ChangedKeys(const HostConfig& before, const HostConfig& after);

// Fails, naming the keys, if a running server cannot take up all of these changes.
Status CheckMayReload(const HostConfig& before, const HostConfig& after);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_HOST_CONFIG_H_
