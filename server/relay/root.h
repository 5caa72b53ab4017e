#ifndef FEDPRESS_SERVER_RELAY_ROOT_H_
#define FEDPRESS_SERVER_RELAY_ROOT_H_

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "fedpress/status.h"
#include "schema/relay_generated.h"

namespace fedpress {

// A relay's mean of the updates that it was assigned, as an upload.
struct PartialSum {
  using FrameWriter = std::function<bool(ByteView)>;  // False if the root takes no more.

  std::string token;
  uint64_t instance = 0;
  uint64_t bytes = 0;
  std::function<Status(uint64_t first_chunk, const FrameWriter&)> write_frames;
};

// A call's number in the protocol. Its body is the matching table of schema/relay.fbs, or for
// the last two of schema/published.fbs.
enum class RelayCall : uint8_t { kSync, kListen, kRead, kSettle, kCatalogue, kTensor };

// What a relay asks of its root. A subclass carries the bytes. Thread-safe.
class Root {
 public:
  virtual ~Root() = default;

  // Each of these is one attempt.
  Result<schema::SyncResponseT> Sync(const schema::SyncRequestT& request,
                                     const std::stop_token& stop);
  // Returns the root's generation, once it is no longer this one or after a while.
  Result<uint64_t> Listen(uint64_t generation, const std::stop_token& stop);
  Result<std::string> Read(const std::string& path, uint64_t offset, const std::stop_token& stop);
  // The id of each client's counted update, or 0.
  Result<std::vector<uint64_t>> Settle(uint64_t version, std::vector<std::string> names,
                                       const std::stop_token& stop);

  // Tries until there is a receipt. Whatever that is, the root will say what it wants next.
  virtual Status Send(const PartialSum& sum, const std::stop_token& stop) = 0;

  // One attempt at any call, with its bytes.
  virtual Result<std::string> Call(RelayCall kind, const std::string& body,
                                   const std::stop_token& stop) = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_RELAY_ROOT_H_
