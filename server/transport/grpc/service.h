// The gRPC handlers. They only translate: gRPC runs few callbacks at a time, so all real work is
// done by the job, on the host's threads.

#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_SERVICE_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_SERVICE_H_

#include <memory>

#include "server/transport/grpc/admission.h"

namespace grpc {
class Service;
}

namespace fedpress {

// `admission` must outlive them.
std::unique_ptr<grpc::Service> MakeFederationService(Admission& admission);
std::unique_ptr<grpc::Service> MakeAdminService(Admission& admission);
std::unique_ptr<grpc::Service> MakeRelayService(Admission& admission);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_SERVICE_H_
