#ifndef FEDPRESS_CLIENT_TRANSPORT_HTTP_UPLOAD_PACE_H_
#define FEDPRESS_CLIENT_TRANSPORT_HTTP_UPLOAD_PACE_H_

#include <algorithm>
#include <chrono>
#include <cstddef>

#include "compression/frame.h"

namespace fedpress::internal {

// How much of an update to put in one request. A request that is cut is lost whole, so each should
// take a few seconds on this link; and it must pass the proxies' limit on bodies.
class UploadPace {
 public:
  using Seconds = std::chrono::duration<double>;

  // The start of `frame` for the next request: whole records, and at least one.
  ByteView NextBody(ByteView frame, size_t server_limit) const {
    const auto wanted = static_cast<size_t>(
        std::min<double>(kMaxFrameBytes, bytes_per_second_ * kSecondsPerRequest));
    const ByteView body = WholeRecordsWithin(frame, std::min({wanted, server_limit, proxy_limit_}));
    uint64_t records = 1;
    return body.empty() ? frame.first(frame.size() - SkipRecords(frame, records).size()) : body;
  }

  // The system takes a body long before it has sent it, and the request then looks silent.
  std::chrono::milliseconds TimeToSend(size_t bytes) const {
    return std::chrono::ceil<std::chrono::milliseconds>(
        Seconds(2 * static_cast<double>(bytes) / bytes_per_second_));
  }

  // After a failure the next request is half as large at most, since cuts or the app's timeouts may
  // come sooner than every few seconds.
  void NoteRequest(size_t bytes, Seconds took, bool has_arrived) {
    constexpr double kSlowest = 1000;
    const double seconds = std::max(took.count(), has_arrived ? 1e-6 : 2 * kSecondsPerRequest);
    bytes_per_second_ = std::max(kSlowest, static_cast<double>(bytes) / seconds);
  }

  void NoteTooLarge(size_t bytes) { proxy_limit_ = bytes / 2; }

 private:
  static constexpr double kSecondsPerRequest = 5;

  double bytes_per_second_ = 100'000;
  size_t proxy_limit_ = kMaxFrameBytes;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_HTTP_UPLOAD_PACE_H_
