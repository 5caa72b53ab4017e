#ifndef FEDPRESS_CLIENT_BINDINGS_MAKE_TRANSPORT_H_
#define FEDPRESS_CLIENT_BINDINGS_MAKE_TRANSPORT_H_

#include <memory>

#include "client/transport/transport.h"
#include "fedpress/client.h"

namespace fedpress::internal {

// The one place that chooses the session's transport, and all that differs between the sources of
// libfedpress-client and libfedpress-edge above their cryptography.
Result<std::unique_ptr<Transport>> MakeTransport(ClientOptions options);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_BINDINGS_MAKE_TRANSPORT_H_
