#include "server/transport/https/upload_routes.h"

#include <string>
#include <utility>
#include <vector>

#include "core/crypto.h"
#include "core/text.h"
#include "proto/connect.h"

namespace fedpress {
namespace {

// What the path of an upload says.
struct UploadName {
  static std::optional<UploadName> Parse(std::string_view rest_of_path) {
    const std::vector<std::string_view> parts = Split(rest_of_path, '.');
    std::optional<std::string> token = FromHex(parts.front());
    const std::optional<uint64_t> update_id = ParseWhole<uint64_t>(parts.back(), 16);
    if (parts.size() != 2 || !token || !update_id) return std::nullopt;
    return UploadName{*std::move(token), *update_id};
  }

  std::string ToPath() const {
    return fmt::format("{}{}.{:x}", kUploadsPath, Hex(token), update_id);
  }

  std::string token;
  uint64_t update_id = 0;
};

Status WriteState(const Call& call, const UploadName& name, const UploadStream& stream,
                  const UploadStep& step, v1::UploadState& state) {
  RETURN_IF_ERROR(step.status());
  if (*step) {
    *state.mutable_receipt() = call.ReceiptFor(**step);
    return {};
  }
  v1::UploadState::Open& open = *state.mutable_open();
  open.set_path(name.ToPath());
  open.set_offset(stream.progress().bytes);
  open.set_chunks(stream.progress().chunks);
  open.set_max_bytes(kMaxFrameBytes);
  return {};
}

Status BeginUpload(Call& call, const v1::UploadHeader& header, v1::UploadState& state) {
  ASSIGN_OR_RETURN(const Caller caller, call.CallerOf(header));
  ASSIGN_OR_RETURN(UploadStream stream, call.api().uploads.Open(caller, FromProto(header)));
  const UploadStep step = stream.Begin();
  return WriteState(call, {header.token(), header.update_id()}, stream, step, state);
}

void AppendOnWorker(Exchange& exchange, const UploadName& name, uint64_t offset) {
  const Call& call = exchange.call();
  v1::UploadState state;
  if (const Status admitted = call.admitted(); !admitted.ok()) return exchange.End(admitted, state);
  Result<std::optional<UploadStream>> found =
      call.api().uploads.Rejoin({.name = call.who(), .token = name.token}, name.update_id);
  if (!found.ok()) return exchange.End(found.status(), state);
  // Not a 5xx, since a load balancer would hold that against the server.
  if (!*found || (*found)->progress().bytes != offset)
    return exchange.Reject(409, "aborted", "the upload is not at this offset; open it again");
  UploadStream& stream = **found;
  const UploadStep step =
      exchange.body().empty() ? stream.Incomplete() : stream.Add(exchange.body());
  exchange.End(WriteState(call, name, stream, step, state), state);
}

}  // namespace

void OpenUpload(Call& call, const v1::UploadHeader& header, v1::UploadState& state,
                const Unary& unary) {
  if (const Status joined = call.JoinByToken(header.token()); !joined.ok())
    return unary.done(joined);
  const Api& api = call.api();
  const auto begin = [&, done = unary.done] { done(BeginUpload(call, header, state)); };
  api.uploads.MustEncodeFor(header.capabilities()) ? api.executor.PostEncode(begin)
                                                   : api.executor.Post(begin);
}

void AppendToUpload(Exchange& exchange) {
  const std::optional<UploadName> name = UploadName::Parse(exchange.rest_of_path());
  const auto offset = ParseWhole<uint64_t>(HeaderOf(exchange.head().headers, kOffsetHeader));
  if (!name) return exchange.Reject(404, "not_found", "expected a path that OpenUpload has given");
  if (!offset) return exchange.Reject(400, "invalid_argument", "expected the header Upload-Offset");
  exchange.call().api().executor.Post([self = exchange.shared_from_this(), name = *name,
                                       offset = *offset] { AppendOnWorker(*self, name, offset); });
}

std::string TokenOfUpload(const Exchange& exchange) {
  return UploadName::Parse(exchange.rest_of_path()).value_or(UploadName()).token;
}

}  // namespace fedpress
