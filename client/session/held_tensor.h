#ifndef FEDPRESS_CLIENT_SESSION_HELD_TENSOR_H_
#define FEDPRESS_CLIENT_SESSION_HELD_TENSOR_H_

#include <cstdint>
#include <string>
#include <vector>

#include "client/session/state_folder.h"
#include "compression/frame.h"
#include "compression/manifest.h"

namespace fedpress::internal {

// The client's copy of one trainable tensor or buffer; for any other, it stays empty.
//
// `quant` decodes faster than memory moves floats. So a tensor that always comes whole in it is
// held as it came, if that is smaller, and decoded a chunk at a time at each use. Others are held
// in master precision.
class HeldTensor {
 public:
  explicit HeldTensor(const ManifestEntry& entry) : entry_(entry) {}

  // The records have passed ChunkOrder. Until a whole download has brought all of its own, nothing
  // may use the values.
  Status TakeValues(const ChunkRecord& record);
  Status TakePatch(const ChunkRecord& record);

  // Only for a tensor that may come as patches.
  ByteView values() const { return values_.bytes(); }

  // How much less memory it takes than its values would.
  uint64_t SavedBytes() const;

  // Overwrites a tensor of the app's that fits the job, and remembers its dtype.
  void HandOver(Tensor& tensor);

  // The exact values of a chunk that the app's tensor of `app_dtype` started from, in master
  // precision: as they were handed over in that dtype or, failing that, the last time.
  // Valid until this thread's next call.
  ByteView Handed(DType app_dtype, uint32_t index) const;

  // A DType for each hand-over, oldest first.
  const std::string& handed_as() const { return handed_as_; }
  void set_handed_as(std::string dtypes) { handed_as_ = std::move(dtypes); }

  void SaveValues(StateWriter& writer) const;
  Status RestoreValues(StateReader& reader);

 private:
  struct EncodedChunk {
    CodecId codec = 0;
    Buffer payload;
  };

  void ChooseStorage(const ChunkRecord& first);
  Status Validate(uint32_t index) const;
  ByteView ValuesOf(uint32_t index) const;  // Valid until this thread's next call.

  const ManifestEntry& entry_;
  const TensorType master_ = entry_.MasterType();
  Buffer values_;
  std::vector<EncodedChunk> encoded_;  // If not empty, in place of values_.
  std::string handed_as_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_HELD_TENSOR_H_
