#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_ROOT_LINK_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_ROOT_LINK_H_

#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "client/transport/grpc/grpc_transport.h"
#include "proto/host.pb.h"
#include "server/relay/root.h"

namespace fedpress {

// The root over gRPC, at whichever of its addresses answers.
class RootLink final : public Root {
 public:
  // `job` is empty for the root's main job.
  RootLink(const ClientOptions& options, std::string job)
      : name_(options.name), job_(std::move(job)), transport_(options) {}

  // One attempt. Nothing if the root is of a version that has only one job.
  Result<std::optional<std::vector<v1::JobSummary>>> ListJobs(const std::stop_token& stop);

  Status Send(const PartialSum& sum, const std::stop_token& stop) override;

  // Passes on the request of the device at `source`.
  Result<v1::EnrolResponse> Enrol(v1::EnrolRequest request, const std::string& source,
                                  const std::stop_token& stop);

  internal::GrpcTransport& transport() { return transport_; }

 private:
  Result<std::string> Call(RelayCall kind, const std::string& body,
                           const std::stop_token& stop) override;

  Status Attempt(std::chrono::seconds patience, bool seeks_root, const std::stop_token& stop,
                 const std::function<grpc::Status(const std::shared_ptr<grpc::Channel>&,
                                                  grpc::ClientContext&)>& call);

  const std::string name_;
  const std::string job_;
  internal::GrpcTransport transport_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_ROOT_LINK_H_
