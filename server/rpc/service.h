// The gRPC handlers. They only translate: gRPC runs few callbacks at a time, so all real work is
// done by the coordinator, on its own threads.

#ifndef FEDPRESS_SERVER_RPC_SERVICE_H_
#define FEDPRESS_SERVER_RPC_SERVICE_H_

#include <memory>

#include "server/rpc/reception.h"

namespace grpc {
class Service;
}

namespace fedpress {

// `reception` must outlive them.
std::unique_ptr<grpc::Service> MakeFederationService(Reception& reception);
std::unique_ptr<grpc::Service> MakeAdminService(Reception& reception);
std::unique_ptr<grpc::Service> MakeRelayService(Reception& reception);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_RPC_SERVICE_H_
