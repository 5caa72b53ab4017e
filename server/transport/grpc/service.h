// The gRPC handlers. They only translate: gRPC runs few callbacks at a time, so all real work is
// done by the job, on the host's threads.

#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_SERVICE_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_SERVICE_H_

#include <memory>
#include <vector>

#include <grpcpp/impl/service_type.h>

#include "server/transport/admission.h"

namespace fedpress {

// The services for clients, admins and relays. `admission` must outlive them.
std::vector<std::unique_ptr<grpc::Service>> MakeServices(Admission& admission);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_SERVICE_H_
