#include "server/transport/grpc/root_link.h"

#include <array>
#include <utility>

#include <grpcpp/grpcpp.h>

#include "client/session/retry.h"
#include "client/transport/grpc/verdict.h"
#include "core/errors.h"
#include "proto/enrolment.grpc.pb.h"
#include "proto/wire.h"

namespace fedpress {

Result<std::string> RootLink::Call(RelayCall kind, const std::string& body,
                                   const std::stop_token& stop) {
  constexpr std::array kSecondsByKind = {3, 8, 600, 5};
  const std::chrono::seconds patience(kSecondsByKind.at(static_cast<size_t>(kind)));
  internal::GrpcEndpoints& endpoints = transport_.endpoints();
  const std::shared_ptr<internal::GrpcEndpoints::Endpoint> root = endpoints.current();
  const auto began = std::chrono::steady_clock::now();
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + patience);
  if (!name_.empty()) context.AddMetadata(kNameMetadataKey, name_);
  const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
  v1::RelayRequest request;
  request.set_kind(static_cast<v1::RelayRequest::Kind>(kind));
  request.set_body(body);
  v1::RelayResponse response;
  const grpc::Status ended = v1::Relay::Stub(root->channel).Call(&context, request, &response);
  const Status outcome = internal::FromGrpc(ended, context);
  if (outcome.code() != StatusCode::kUnavailable) endpoints.NoteAnswer(*root);
  // Sync comes often, and alone decides where the root is.
  if (outcome.code() == StatusCode::kUnavailable && kind == RelayCall::kSync) {
    if (ended.error_code() == grpc::DEADLINE_EXCEEDED && root->heard_at.load() < began)
      endpoints.NoteSilence(*root, patience);
    endpoints.MoveOnFrom(*root);
  }
  RETURN_IF_ERROR(outcome);
  return std::move(*response.mutable_body());
}

Result<v1::EnrolResponse> RootLink::Enrol(v1::EnrolRequest request, const std::string& source,
                                          const std::stop_token& stop) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + std::chrono::seconds(10));
  const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
  request.set_forwarded_for(source);
  v1::EnrolResponse response;
  v1::Enrolment::Stub root(transport_.endpoints().current()->channel);
  RETURN_IF_ERROR(internal::FromGrpc(root.Enrol(&context, request, &response), context));
  return response;
}

Status RootLink::Send(const PartialSum& sum, const std::stop_token& stop) {
  v1::UploadHeader header;
  header.set_token(sum.token);
  header.set_update_id(sum.instance);
  header.set_total_bytes(sum.bytes);
  return internal::Retry(transport_, {}, stop, [&] {
    return transport_.Upload(header, sum.write_frames, stop).status();
  });
}

}  // namespace fedpress
