// TLS towards etcd: its files, and why a handshake fails.

#ifndef FEDPRESS_SERVER_PROCESS_ETCD_ETCD_TLS_H_
#define FEDPRESS_SERVER_PROCESS_ETCD_ETCD_TLS_H_

#include <optional>
#include <string>

#include "server/config/cluster_config.h"

namespace fedpress {

// As PEM text. All are empty without TLS.
struct EtcdTls {
  static Result<EtcdTls> Read(const ClusterConfig& config);

  bool operator==(const EtcdTls&) const = default;

  std::string authorities;
  std::string certificate;
  std::string key;
};

// gRPC says no more of a failed handshake than that it failed. This makes one of its own, for up to
// a second, and returns what is wrong; or nothing, if it finds no fault in TLS.
std::optional<std::string> DiagnoseEtcdTls(const Address& member, const EtcdTls& tls);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_ETCD_ETCD_TLS_H_
