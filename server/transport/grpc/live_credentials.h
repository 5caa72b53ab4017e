#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_LIVE_CREDENTIALS_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_LIVE_CREDENTIALS_H_

#include <array>
#include <atomic>
#include <memory>

#include <grpcpp/security/server_credentials.h>

#include "server/auth/authenticator.h"

namespace fedpress {

// Mutual TLS whose certificates can change while the server runs. Connections keep those that they
// began with.
//
// gRPC can only watch files, and a key that does not fit its certificate would break every new
// handshake. So it watches copies in memory, which are replaced once the originals are checked.
class LiveCredentials {
 public:
  static Result<std::unique_ptr<LiveCredentials>> Create(const Authenticator::Material& material);
  ~LiveCredentials();

  // Takes effect within a second.
  Status Replace(const Authenticator::Material& material);

  // The first lets no handshake succeed without a valid certificate. The second, for a server that
  // enrols devices, only asks for one, and leaves it to each call to judge it.
  const std::shared_ptr<grpc::ServerCredentials>& requiring() const { return requiring_; }
  const std::shared_ptr<grpc::ServerCredentials>& asking() const { return asking_; }
  bool is_enrolling() const { return is_enrolling_; }

 private:
  LiveCredentials() = default;

  std::array<int, 3> copies_ = {-1, -1, -1};  // Key, certificate and authorities.
  std::shared_ptr<grpc::ServerCredentials> requiring_;
  std::shared_ptr<grpc::ServerCredentials> asking_;
  std::atomic<bool> is_enrolling_ = false;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_LIVE_CREDENTIALS_H_
