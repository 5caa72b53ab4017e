// The gRPC handlers. They only translate: gRPC runs few callbacks at a time, so all real work is
// done by the coordinator, on its own threads.

#ifndef FEDPRESS_SERVER_RPC_SERVICE_H_
#define FEDPRESS_SERVER_RPC_SERVICE_H_

#include <memory>

#include "server/coordinator.h"

namespace grpc {
class Service;
}

namespace fedpress {

// `coordinator` must outlive the service.
std::unique_ptr<grpc::Service> MakeFederationService(Coordinator& coordinator);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_RPC_SERVICE_H_
