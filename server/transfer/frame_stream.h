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
  // A job moves on from model to model in each of these apart.
  enum class Series : uint8_t { kTasks, kPublished };

  FrameStream() = default;
  explicit FrameStream(Series series) : series_(series) {}

  Series series() const { return series_; }

  // A run that `stands_alone` shares no frame with another, so it is cut alike in every download.
  void Add(Mapping records, bool stands_alone = false);

  // Drops up to `chunks` records from the front, and says how many there were.
  uint64_t Skip(uint64_t chunks);

  uint64_t bytes_left() const { return bytes_left_; }

  // The parts of the next frame; none at the end.
  std::vector<Mapping> NextFrame();
  bool next_stands_alone() const { return !runs_.empty() && runs_.front().stands_alone; }

 private:
  struct Run : Mapping {
    bool stands_alone;
  };

  void Consume(size_t bytes);

  Series series_ = Series::kTasks;
  std::deque<Run> runs_;
  uint64_t bytes_left_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_FRAME_STREAM_H_
