#ifndef FEDPRESS_SERVER_TRANSFER_FRAME_STREAM_H_
#define FEDPRESS_SERVER_TRANSFER_FRAME_STREAM_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "core/file.h"

namespace fedpress {

// Cuts runs of chunk records into frames without copying them. It keeps the records alive, so a
// download stays on the version where it began.
class FrameStream {
 public:
  void Add(Mapping records);

  // Drops up to `chunks` records from the front, and says how many there were.
  uint64_t Skip(uint64_t chunks);

  uint64_t bytes_left() const { return bytes_left_; }

  // The pieces of the next frame; none at the end.
  std::vector<Mapping> NextFrame();

 private:
  void Consume(size_t bytes);

  std::deque<Mapping> runs_;
  uint64_t bytes_left_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_FRAME_STREAM_H_
