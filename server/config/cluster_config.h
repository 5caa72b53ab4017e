// The job file's [cluster] table.

#ifndef FEDPRESS_SERVER_CONFIG_CLUSTER_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_CLUSTER_CONFIG_H_

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "core/address.h"
#include "core/file.h"
#include "server/scheduling/round.h"

namespace fedpress {

class TomlReader;
struct JobConfig;

struct ClusterConfig {
  // Refuses what the job's relays could not split. Its other tables have been read.
  static ClusterConfig Read(TomlReader& table, TomlReader& tls, const JobConfig& job);

  std::vector<Address> etcd;  // Empty for a single server.
  std::string name = "fedpress";
  std::chrono::seconds lease{5};
  std::optional<Path> etcd_ca;
  std::optional<Path> etcd_certificate;
  std::optional<Path> etcd_key;
  Milliseconds relay_timeout = std::chrono::seconds(10);
};

// Why relays cannot each add up a part of a round of this job; nothing if they can.
std::optional<std::string> WhyNotSplit(const JobConfig& job);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_CLUSTER_CONFIG_H_
