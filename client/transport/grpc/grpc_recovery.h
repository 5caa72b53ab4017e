#ifndef FEDPRESS_CLIENT_TRANSPORT_GRPC_GRPC_RECOVERY_H_
#define FEDPRESS_CLIENT_TRANSPORT_GRPC_GRPC_RECOVERY_H_

#include <map>
#include <memory>
#include <string>

#include "client/transport/grpc/channel.h"
#include "client/transport/transport.h"

namespace fedpress::internal {

// Looks for a TLS failure behind an unavailable server. It ends the call with kUnauthenticated if
// the client's certificate can never work, or if the client does not accept the server and never
// has.
class GrpcRecovery final : public Recovery {
 public:
  // `endpoints` must outlive this.
  explicit GrpcRecovery(GrpcEndpoints& endpoints) : endpoints_(endpoints) {}

  void BeforeAttempt() override { attempted_ = endpoints_.current(); }
  Diagnosis Diagnose(const Status& failure, bool check_again, std::chrono::milliseconds time_left,
                     const std::stop_token& stop) override;
  void Wait(std::chrono::milliseconds pause, std::chrono::steady_clock::time_point failing_since,
            const std::stop_token& stop) override;

 private:
  struct Failure {
    std::string message;  // In gRPC's words.
    Status tls_cause;     // What DiagnoseTls has found.
  };

  GrpcEndpoints& endpoints_;
  std::shared_ptr<GrpcEndpoints::Endpoint> attempted_;
  std::map<size_t, Failure> last_failures_;  // By the address's position.
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_GRPC_GRPC_RECOVERY_H_
