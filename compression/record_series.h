#ifndef FEDPRESS_COMPRESSION_RECORD_SERIES_H_
#define FEDPRESS_COMPRESSION_RECORD_SERIES_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "compression/frame.h"
#include "core/errors.h"

namespace fedpress {

// Cuts an update into frames, knowing only the sizes of its chunk records.
class RecordSeries {
 public:
  // Takes a frame, and how many bytes of the update lie before it. False ends the series.
  using FrameSink = std::function<bool(ByteView frame, uint64_t offset)>;

  void Add(size_t record_bytes) { offsets_.push_back(bytes() + record_bytes); }

  uint64_t bytes() const { return offsets_.back(); }
  uint64_t OffsetOf(size_t chunk) const { return offsets_[chunk]; }

  Status ForEachFrame(uint64_t first_chunk,
                      const std::function<Result<ByteView>(size_t chunk)>& record,
                      const FrameSink& sink) const {
    std::string frame;
    for (size_t chunk = first_chunk; chunk < offsets_.size() - 1;) {
      const uint64_t offset = offsets_[chunk];
      frame.clear();
      for (; chunk < offsets_.size() - 1 && offsets_[chunk + 1] - offset <= kMaxFrameBytes;
           ++chunk) {
        ASSIGN_OR_RETURN(const ByteView bytes, record(chunk));
        frame.append(AsText(bytes));
      }
      if (!sink(AsBytes(frame), offset)) break;
    }
    return {};
  }

 private:
  std::vector<uint64_t> offsets_ = {0};  // Of each record in the update, and of its end.
};

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_RECORD_SERIES_H_
