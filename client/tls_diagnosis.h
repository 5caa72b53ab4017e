#ifndef FEDPRESS_CLIENT_TLS_DIAGNOSIS_H_
#define FEDPRESS_CLIENT_TLS_DIAGNOSIS_H_

#include "fedpress/client.h"

namespace fedpress::internal {

// gRPC reports a failed handshake as a server that is away. This makes one of its own, within a few
// seconds, and fails with kUnauthenticated and the cause if trying again cannot help. Success means
// only that it found no such cause.
Status DiagnoseTls(const ClientOptions& options);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TLS_DIAGNOSIS_H_
