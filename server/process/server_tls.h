#ifndef FEDPRESS_SERVER_PROCESS_SERVER_TLS_H_
#define FEDPRESS_SERVER_PROCESS_SERVER_TLS_H_

#include <memory>
#include <optional>
#include <string>

#include "server/host/host.h"
#include "server/transport/grpc/live_credentials.h"
#include "server/transport/handshake_watch.h"
#include "server/transport/https/tls_socket.h"

namespace fedpress {

// Keeps the doors, and what relays are told, in step with a server's TLS files. Thread-safe.
class ServerTls {
 public:
  // `host` must outlive this.
  static Result<std::unique_ptr<ServerTls>> Load(Host& host);

  Authenticator& authenticator() { return authenticator_; }
  const LiveCredentials* for_grpc() const { return grpc_.get(); }
  const LiveTlsContext* for_https() const { return https_.get(); }  // Null if that door has none.

  // Takes up the files and revocations that have changed. To be called a few times a second.
  void Follow();

  // A mistake in the files that `config` names changes nothing.
  Status Reconfigure(const TlsConfig& config);

 private:
  explicit ServerTls(Host& host) : host_(host), authenticator_(host.config().tls) {}

  Status Use(const Authenticator::Material& material) FEDPRESS_REQUIRES(mutex_);
  void Announce() FEDPRESS_REQUIRES(mutex_);

  Host& host_;
  Authenticator authenticator_;
  std::unique_ptr<LiveCredentials> grpc_;
  std::unique_ptr<LiveTlsContext> https_;

  std::optional<HandshakeWatch> handshakes_;

  Mutex mutex_;
  std::optional<uint64_t> announced_ FEDPRESS_GUARDED_BY(mutex_);  // The authenticator's changes.
  std::string last_trouble_ FEDPRESS_GUARDED_BY(mutex_);  // So that it is logged only once.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PROCESS_SERVER_TLS_H_
