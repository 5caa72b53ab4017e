#include "server/transport/grpc/grpc_call.h"

#include <algorithm>
#include <cstdlib>
#include <string>

#include <grpc/grpc_security_constants.h>

#include "proto/wire.h"

namespace fedpress {
namespace {

std::string MetadataOf(const grpc::CallbackServerContext& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return "";
  return {found->second.begin(), found->second.end()};
}

std::string ChainOf(const grpc::CallbackServerContext& context) {
  const auto peer = context.auth_context();
  std::string chain;
  if (peer == nullptr) return chain;
  for (const char* property :
       {GRPC_X509_PEM_CERT_PROPERTY_NAME, GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME}) {
    for (const grpc::string_ref& pem : peer->FindPropertyValues(property))
      chain.append(pem.data(), pem.size());
  }
  return chain;
}

// gRPC writes "ipv4:127.0.0.1:5000" or "ipv6:%5B::1%5D:5000", and a zone after a further "%".
Address PeerOf(const grpc::CallbackServerContext& context) {
  const std::string uri = context.peer();
  const size_t colon = uri.rfind(':');
  const size_t start = uri.find(':') + (uri.starts_with("ipv6:%5B") ? 4 : 1);
  return {uri.substr(start, std::min(colon, uri.find('%', start)) - start),
          static_cast<uint16_t>(std::strtoul(uri.c_str() + colon + 1, nullptr, 10))};
}

}  // namespace

Claim ClaimOf(const grpc::CallbackServerContext& context) {
  const Address peer = PeerOf(context);
  return {.link = {Door::kGrpc, peer},
          .source = peer.ToString(),
          .name = MetadataOf(context, kNameMetadataKey),
          .admin_secret = MetadataOf(context, kAdminMetadataKey),
          .chain = ChainOf(context)};
}

grpc::Status OwnVerdict(grpc::CallbackServerContext& context, const Status& status) {
  grpc::Status outcome = ToGrpc(status);
  context.AddTrailingMetadata(kStatusMetadataKey, std::to_string(outcome.error_code()));
  return outcome;
}

GrpcCall::GrpcCall(Admission& admission, grpc::CallbackServerContext& context,
                   std::string_view what, std::initializer_list<Rights> rights)
    : Call(admission, ClaimOf(context), what, rights), context_(&context) {}

grpc::Status GrpcCall::End(const Status& status) const {
  NoteOutcome(status);
  return OwnVerdict(*context_, status);
}

}  // namespace fedpress
