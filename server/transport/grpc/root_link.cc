#include "server/transport/grpc/root_link.h"

#include <array>
#include <utility>

#include <grpcpp/grpcpp.h>

#include "client/session/retry.h"
#include "client/transport/grpc/verdict.h"
#include "core/errors.h"
#include "proto/enrolment.grpc.pb.h"
#include "proto/host.grpc.pb.h"
#include "proto/wire.h"

namespace fedpress {

// Only the calls that come often seek the root at its other addresses.
Status RootLink::Attempt(std::chrono::seconds patience, bool seeks_root,
                         const std::stop_token& stop,
                         const std::function<grpc::Status(const std::shared_ptr<grpc::Channel>&,
                                                          grpc::ClientContext&)>& call) {
  internal::GrpcEndpoints& endpoints = transport_.endpoints();
  const std::shared_ptr<internal::GrpcEndpoints::Endpoint> root = endpoints.current();
  const auto began = std::chrono::steady_clock::now();
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + patience);
  if (!name_.empty()) context.AddMetadata(kNameMetadataKey, name_);
  const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
  const grpc::Status ended = call(root->channel, context);
  Status outcome = internal::FromGrpc(ended, context);
  if (outcome.code() != StatusCode::kUnavailable) {
    endpoints.NoteAnswer(*root);
  } else if (seeks_root) {
    if (ended.error_code() == grpc::DEADLINE_EXCEEDED && root->heard_at.load() < began)
      endpoints.NoteSilence(*root, patience);
    endpoints.MoveOnFrom(*root);
  }
  return outcome;
}

Result<std::string> RootLink::Call(RelayCall kind, const std::string& body,
                                   const std::stop_token& stop) {
  constexpr std::array kSecondsByKind = {3, 8, 600, 5, 30, 600};
  const std::chrono::seconds patience(kSecondsByKind.at(static_cast<size_t>(kind)));
  v1::RelayRequest request;
  request.set_kind(static_cast<v1::RelayRequest::Kind>(kind));
  request.set_body(body);
  request.set_job(job_);
  v1::RelayResponse response;
  RETURN_IF_ERROR(Attempt(patience, /*seeks_root=*/kind == RelayCall::kSync, stop,
                          [&](const auto& channel, grpc::ClientContext& context) {
                            return v1::Relay::Stub(channel).Call(&context, request, &response);
                          }));
  return std::move(*response.mutable_body());
}

Result<v1::EnrolResponse> RootLink::Enrol(v1::EnrolRequest request, const std::string& source,
                                          const std::stop_token& stop) {
  request.set_forwarded_for(source);
  v1::EnrolResponse response;
  const Status outcome =
      Attempt(std::chrono::seconds(10), /*seeks_root=*/false, stop,
              [&](const auto& channel, grpc::ClientContext& context) {
                return v1::Enrolment::Stub(channel).Enrol(&context, request, &response);
              });
  RETURN_IF_ERROR(outcome.code() == StatusCode::kUnavailable
                      ? Within(outcome, "the relay has asked its root")
                      : outcome);
  return response;
}

Result<std::optional<std::vector<v1::JobSummary>>> RootLink::ListJobs(const std::stop_token& stop) {
  v1::HostRequest request;
  request.mutable_list_jobs()->set_as_relay(true);
  v1::HostResponse response;
  const auto list = [&](const auto& channel, grpc::ClientContext& context) {
    const grpc::Status ended = v1::Host::Stub(channel).Call(&context, request, &response);
    return ended.error_code() == grpc::UNIMPLEMENTED ? grpc::Status::OK : ended;
  };
  RETURN_IF_ERROR(Attempt(std::chrono::seconds(3), /*seeks_root=*/true, stop, list));
  if (response.jobs().empty()) return std::nullopt;
  return std::vector(response.jobs().begin(), response.jobs().end());
}

Status RootLink::Send(const PartialSum& sum, const std::stop_token& stop) {
  v1::UploadHeader header;
  header.set_token(sum.token);
  header.set_update_id(sum.instance);
  header.set_total_bytes(sum.bytes);
  return internal::RetryTransfer(transport_, {}, stop, [&](internal::Headway& headway) {
    const auto frames = [&](uint64_t first_chunk, const auto& write) {
      headway.NoteUploadFrom(first_chunk);
      return sum.write_frames(first_chunk, write);
    };
    return transport_.Upload(header, frames, stop).status();
  });
}

}  // namespace fedpress
