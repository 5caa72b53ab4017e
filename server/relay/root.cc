#include "server/relay/root.h"

#include <utility>

#include "compression/flatbuffer.h"
#include "core/errors.h"

namespace fedpress {

Result<schema::SyncResponseT> Root::Sync(const schema::SyncRequestT& request,
                                         const std::stop_token& stop) {
  ASSIGN_OR_RETURN(const std::string body, Call(RelayCall::kSync, Serialized(request), stop));
  return Parsed<schema::SyncResponseT>(AsBytes(body));
}

Result<uint64_t> Root::Listen(uint64_t generation, const std::stop_token& stop) {
  schema::ListenRequestT request;
  request.generation = generation;
  ASSIGN_OR_RETURN(const std::string body, Call(RelayCall::kListen, Serialized(request), stop));
  ASSIGN_OR_RETURN(const auto response, Parsed<schema::SyncResponseT>(AsBytes(body)));
  return response.generation;
}

Result<std::string> Root::Read(const std::string& path, uint64_t offset,
                               const std::stop_token& stop) {
  schema::ReadRequestT request;
  request.path = path;
  request.offset = offset;
  return Call(RelayCall::kRead, Serialized(request), stop);
}

Result<std::vector<uint64_t>> Root::Settle(uint64_t version, std::vector<std::string> names,
                                           const std::stop_token& stop) {
  schema::SettlementT request;
  request.version = version;
  request.names = std::move(names);
  ASSIGN_OR_RETURN(const std::string body, Call(RelayCall::kSettle, Serialized(request), stop));
  ASSIGN_OR_RETURN(auto response, Parsed<schema::SettlementT>(AsBytes(body)));
  if (response.update_ids.size() != request.names.size())
    return Unavailable("the root has settled other clients than it was asked about");
  return std::move(response.update_ids);
}

}  // namespace fedpress
