#ifndef FEDPRESS_COMPRESSION_CHUNK_ORDER_H_
#define FEDPRESS_COMPRESSION_CHUNK_ORDER_H_

#include <cstdint>
#include <vector>

#include "compression/frame.h"
#include "compression/manifest.h"

namespace fedpress {

// Follows a transfer, in which each tensor's chunks come once and in order. So a count of chunks
// is all that it takes to resume one.
class ChunkOrder {
 public:
  // The chunks of one tensor.
  struct Run {
    uint32_t tensor;
    CodecId codec;
    bool may_be_uncompressed = false;
    uint32_t first_index = 0;  // Below the tensor's number of chunks.
  };

  // `manifest` must outlive this.
  ChunkOrder(const Manifest& manifest, std::vector<Run> runs);

  // Every uploaded tensor, in its upload codec.
  static ChunkOrder OfUpload(const Manifest& manifest);

  // Moves on if `record` is the one that is due, and otherwise says what was.
  Status Accept(const ChunkRecord& record);

  // Fails, naming the first tensor that is not whole, unless done().
  Status CheckDone() const;

  bool done() const { return run_ == runs_.size(); }
  uint64_t accepted() const { return accepted_; }

 private:
  void BeginRun() { index_ = done() ? 0 : runs_[run_].first_index; }

  const Manifest* manifest_;
  std::vector<Run> runs_;
  size_t run_ = 0;
  uint32_t index_ = 0;
  uint64_t accepted_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_CHUNK_ORDER_H_
