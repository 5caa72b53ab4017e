#ifndef FEDPRESS_CLIENT_SESSION_HEADWAY_H_
#define FEDPRESS_CLIENT_SESSION_HEADWAY_H_

#include <cstdint>
#include <utility>

#include "fedpress/client.h"

namespace fedpress::internal {

// Whether the attempts at one transfer bring it nearer to its end. Only a point that no earlier
// attempt has reached counts, so a transfer that starts over again and again makes no headway.
class Headway {
 public:
  // `kept` must count only bytes that the receiver has.
  void Note(const Progress& kept) {
    const uint64_t left = kept.bytes_total - kept.bytes_done;
    if (left >= least_left_) return;
    least_left_ = left;
    is_new_ = true;
  }

  // Whether there has been any since the last call.
  bool TakeNew() { return std::exchange(is_new_, false); }

 private:
  uint64_t least_left_ = UINT64_MAX;
  bool is_new_ = false;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_HEADWAY_H_
