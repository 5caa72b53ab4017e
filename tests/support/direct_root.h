#ifndef FEDPRESS_TESTS_SUPPORT_DIRECT_ROOT_H_
#define FEDPRESS_TESTS_SUPPORT_DIRECT_ROOT_H_

#include <string>
#include <vector>

#include "compression/flatbuffer.h"
#include "core/errors.h"
#include "server/relay/root.h"
#include "tests/support/plain_calls.h"

namespace fedpress {

// Hands the calls of a relay named "r" to its root, with no transport between them.
class DirectRoot : public Root {
 public:
  Result<schema::SyncResponseT> Sync(const schema::SyncRequestT& request,
                                     const std::stop_token& stop) override {
    ASSIGN_OR_RETURN(const std::string body,
                     Call(RelayApi::Kind::kSync, Serialized(request), stop));
    return Parsed<schema::SyncResponseT>(AsBytes(body));
  }

  Result<uint64_t> Listen(uint64_t generation, const std::stop_token& stop) override {
    schema::ListenRequestT request;
    request.generation = generation;
    ASSIGN_OR_RETURN(const std::string body,
                     Call(RelayApi::Kind::kListen, Serialized(request), stop));
    return Parsed<schema::SyncResponseT>(AsBytes(body))->generation;
  }

  Result<std::string> Read(const std::string& path, uint64_t offset,
                           const std::stop_token& stop) override {
    schema::ReadRequestT request;
    request.path = path;
    request.offset = offset;
    return Call(RelayApi::Kind::kRead, Serialized(request), stop);
  }

  Result<std::vector<uint64_t>> Settle(uint64_t version, std::vector<std::string> names,
                                       const std::stop_token& stop) override {
    schema::SettlementT request;
    request.version = version;
    request.names = std::move(names);
    ASSIGN_OR_RETURN(const std::string body,
                     Call(RelayApi::Kind::kSettle, Serialized(request), stop));
    return Parsed<schema::SettlementT>(AsBytes(body))->update_ids;
  }

  Status Send(const PartialSum& sum, const std::stop_token& /*stop*/) override {
    std::vector<std::string> frames;
    RETURN_IF_ERROR(sum.write_frames(0, [&](ByteView frame) {
      frames.emplace_back(AsText(frame));
      return true;
    }));
    return Upload({.name = "r", .token = sum.token, .is_relay = true}, frames,
                  {.update_id = sum.instance});
  }

 protected:
  virtual Result<std::string> Call(RelayApi::Kind kind, const std::string& body,
                                   const std::stop_token& stop) = 0;
  virtual Status Upload(const Caller& relay, const std::vector<std::string>& frames,
                        const UploadRequest& request) = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SUPPORT_DIRECT_ROOT_H_
