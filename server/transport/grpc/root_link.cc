#include "server/transport/grpc/root_link.h"

#include <utility>

#include <grpcpp/grpcpp.h>

#include "client/session/retry.h"
#include "client/transport/grpc/verdict.h"
#include "core/errors.h"
#include "proto/wire.h"

namespace fedpress {

Result<std::string> RootLink::Call(v1::RelayRequest::Kind kind, std::string body,
                                   std::chrono::seconds patience, const std::stop_token& stop) {
  internal::Endpoints& endpoints = transport_.endpoints();
  const std::shared_ptr<internal::Endpoints::Endpoint> root = endpoints.current();
  const auto began = std::chrono::steady_clock::now();
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() + patience);
  if (!name_.empty()) context.AddMetadata(kNameMetadataKey, name_);
  const std::stop_callback on_stop(stop, [&] { context.TryCancel(); });
  v1::RelayRequest request;
  request.set_kind(kind);
  request.set_body(std::move(body));
  v1::RelayResponse response;
  const grpc::Status ended = v1::Relay::Stub(root->channel).Call(&context, request, &response);
  const Status outcome = internal::FromGrpc(ended, context);
  if (outcome.code() != StatusCode::kUnavailable) endpoints.NoteAnswer(*root);
  // Sync comes often, and alone decides where the root is.
  if (outcome.code() == StatusCode::kUnavailable && kind == v1::RelayRequest::SYNC) {
    if (ended.error_code() == grpc::DEADLINE_EXCEEDED && root->heard_at.load() < began)
      endpoints.NoteSilence(*root, patience);
    endpoints.MoveOnFrom(*root);
  }
  RETURN_IF_ERROR(outcome);
  return std::move(*response.mutable_body());
}

Result<schema::SyncResponseT> RootLink::Sync(const schema::SyncRequestT& request,
                                             const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::string body, Call(v1::RelayRequest::SYNC, Serialized(request),
                                                std::chrono::seconds(3), stop));
  return Parsed<schema::SyncResponseT>(AsBytes(body));
}

Result<uint64_t> RootLink::Listen(uint64_t generation, const std::stop_token& stop) {
  schema::ListenRequestT request;
  request.generation = generation;
  ASSIGN_OR_RETURN(const std::string body, Call(v1::RelayRequest::LISTEN, Serialized(request),
                                                std::chrono::seconds(8), stop));
  ASSIGN_OR_RETURN(const auto response, Parsed<schema::SyncResponseT>(AsBytes(body)));
  return response.generation;
}

Result<std::string> RootLink::Read(const std::string& path, uint64_t offset,
                                   const std::stop_token& stop) {
  schema::ReadRequestT request;
  request.path = path;
  request.offset = offset;
  return Call(v1::RelayRequest::READ, Serialized(request), std::chrono::minutes(10), stop);
}

Result<std::vector<uint64_t>> RootLink::Settle(uint64_t version, std::vector<std::string> names,
                                               const std::stop_token& stop) {
  schema::SettlementT request;
  request.version = version;
  request.names = std::move(names);
  ASSIGN_OR_RETURN(const std::string body, Call(v1::RelayRequest::SETTLE, Serialized(request),
                                                std::chrono::seconds(5), stop));
  ASSIGN_OR_RETURN(auto response, Parsed<schema::SettlementT>(AsBytes(body)));
  if (response.update_ids.size() != request.names.size())
    return Unavailable("the root has settled other clients than it was asked about");
  return std::move(response.update_ids);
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
