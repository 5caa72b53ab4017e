#ifndef FEDPRESS_CLIENT_SESSION_HELD_TENSOR_H_
#define FEDPRESS_CLIENT_SESSION_HELD_TENSOR_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "client/session/state_file.h"
#include "compression/codecs/low_rank.h"
#include "compression/frame.h"
#include "compression/manifest.h"

namespace fedpress::internal {

// Gives each chunk of what is added to a tensor as the app gets it, in master precision. No bytes
// stand for zeros, and so does a null function.
using HeadStart = std::function<ByteView(uint32_t index)>;

// The client's copy of one trainable tensor or buffer; for any other, it stays empty.
//
// A tensor that always comes whole is held as it came, and decoded a chunk at a time at each use:
// in the state folder if there is one, and in memory if it is in `quant`, which decodes faster than
// memory moves floats. Any other is held in memory, in master precision.
class HeldTensor {
 public:
  explicit HeldTensor(const ManifestEntry& entry) : entry_(entry) {}

  // The records have passed ChunkOrder. Until a whole download has brought all of its own, nothing
  // may use the values. `place` is where the folder has the record.
  Status TakeValues(const ChunkRecord& record, const std::optional<FieldPlace>& place);
  Status TakePatch(const ChunkRecord& record, Prelude& prelude);

  // For a tensor that may come as patches: takes values in its own dtype.
  void Adopt(ByteView values);

  // Only for a tensor that may come as patches.
  ByteView values() const { return values_.bytes(); }

  // How much less memory it takes than its values would, by being quantized.
  uint64_t SavedBytes() const;

  // Overwrites a tensor of the app's that fits the job, and remembers its dtype. This and the next
  // two fail if the folder's file has been damaged.
  Status HandOver(Tensor& tensor, const HeadStart& head_start);

  // The exact values of a chunk that the app's tensor of `app_dtype` started from, in master
  // precision: as they were handed over in that dtype or, failing that, the last time.
  // `head_start` is the chunk's. Valid until this thread's next call.
  Result<ByteView> Handed(DType app_dtype, uint32_t index, ByteView head_start) const;

  // One chunk in master precision, valid until this thread's next call.
  Result<ByteView> ValuesOf(uint32_t index,
                            MutableBytes room = {}) const;  // It may decode into `room`.

  Status Verify() const;

  // A DType for each hand-over, oldest first.
  const std::string& handed_as() const { return handed_as_; }
  void set_handed_as(std::string dtypes) { handed_as_ = std::move(dtypes); }

  // In a model's file, a tensor that may come as patches has its values after all the records.
  // Restoring any other checks that TakeValues has had all of its chunks.
  void SaveValues(StateWriter& writer) const;
  Status RestoreValues(StateReader& reader);
  Status RestoreFromFirstFormat(StateReader& reader);

 private:
  struct EncodedChunk {
    CodecId codec = 0;
    FieldPlace record;  // If it has a file, in place of the payload.
    Buffer payload;
  };

  void ChooseStorage(const ChunkRecord& first, bool is_in_folder);
  // Valid until this thread's next call.
  Result<ByteView> ValuesWith(ByteView head_start, uint32_t index) const;

  const ManifestEntry& entry_;
  const TensorType master_ = entry_.MasterType();
  Buffer values_;
  std::vector<EncodedChunk> encoded_;  // If not empty, in place of values_.
  uint32_t chunks_taken_ = 0;
  std::string handed_as_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_HELD_TENSOR_H_
