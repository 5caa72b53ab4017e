#ifndef FEDPRESS_CLIENT_TRANSPORT_GRPC_TLS_DIAGNOSIS_H_
#define FEDPRESS_CLIENT_TRANSPORT_GRPC_TLS_DIAGNOSIS_H_

#include <chrono>
#include <stop_token>

#include "fedpress/client.h"

namespace fedpress::internal {

inline constexpr std::chrono::milliseconds kTlsTimeout(3000);

struct TlsDiagnosis {
  // kUnauthenticated, or success if no cause was found. A stalled or cut handshake shows no cause.
  Status cause;

  // The server has proved who it is, and the client's certificate has a fault. Any other cause lies
  // in whatever answered, which need not be the server.
  bool blames_client = false;
};

// gRPC reports a failed handshake as a server that is away. This makes one of its own, to find out
// why. It ends after `timeout`, or when `stop` is requested.
TlsDiagnosis DiagnoseTls(const ClientOptions& options, const std::stop_token& stop = {},
                         std::chrono::milliseconds timeout = kTlsTimeout);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_GRPC_TLS_DIAGNOSIS_H_
