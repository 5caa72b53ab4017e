#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_ROOT_LINK_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_ROOT_LINK_H_

#include <stop_token>
#include <string>

#include "client/transport/grpc/grpc_transport.h"
#include "server/relay/root.h"

namespace fedpress {

// The root over gRPC, at whichever of its addresses answers.
class RootLink final : public Root {
 public:
  explicit RootLink(const ClientOptions& options) : name_(options.name), transport_(options) {}

  Status Send(const PartialSum& sum, const std::stop_token& stop) override;

  // Passes on the request of the device at `source`.
  Result<v1::EnrolResponse> Enrol(v1::EnrolRequest request, const std::string& source,
                                  const std::stop_token& stop);

  internal::GrpcTransport& transport() { return transport_; }

 private:
  Result<std::string> Call(RelayCall kind, const std::string& body,
                           const std::stop_token& stop) override;

  const std::string name_;
  internal::GrpcTransport transport_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_ROOT_LINK_H_
