#ifndef FEDPRESS_CLIENT_UPDATE_ENCODER_H_
#define FEDPRESS_CLIENT_UPDATE_ENCODER_H_

#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "client/held_model.h"
#include "compression/chunking.h"

namespace fedpress::internal {

// Turns trained weights into frames, with error feedback: what a biased codec leaves out of one
// update is kept as a residual, and added to the next (Seide et al. 2014).
//
// It holds the residual and the update's values. Encoding is deterministic, so beyond a fixed
// amount it keeps no encoded bytes, and makes them again whenever they are needed.
class UpdateEncoder {
 public:
  // Takes a frame, and how many bytes of the update lie before it. False ends the series.
  using FrameSink = std::function<bool(ByteView frame, uint64_t offset)>;

  // Takes the update's values from `trained`, which has passed CheckFitsJob. Fails, naming the
  // tensor, for a value that is not finite.
  Status Gather(const HeldModel& base, const Model& trained, const std::stop_token& stop);

  // Encodes the gathered or restored values. Fails, naming the tensor, if its codec refuses them.
  Status Encode(const Manifest& manifest, uint64_t seed, const std::stop_token& stop);

  // Makes the update one without frames.
  void Clear();

  // These need Encode or Clear.
  uint64_t bytes() const { return offsets_.back(); }
  Status ForEachFrame(uint64_t first_chunk, const FrameSink& sink) const;

  // Call when those frames were accepted. Only then do the residuals change, so an update that was
  // refused or too late takes nothing with it and leaves nothing behind.
  Status Commit();

  void SaveResiduals(StateWriter& writer) const;
  Status RestoreResiduals(StateReader& reader);
  void SaveValues(const Manifest& manifest, StateWriter& writer) const;
  Status RestoreValues(const Manifest& manifest, StateReader& reader);

 private:
  // One uploaded tensor. All is in master precision.
  struct Part {
    Buffer residual;  // Empty stands for zeros.
    CodecState state{};

    Buffer values;  // Trained - handed + residual; for a buffer, its values.
    CodecState next_state{};
    uint32_t position = 0;
    DType dtype = DType::kF32;
    CodecSpec spec;
    std::optional<TensorEncoder> encoder;
  };

  struct Place {
    Part* part;
    uint32_t index;
  };

  static Status GatherPart(const HeldModel& base, uint32_t position, const Model& trained,
                           Part& part);
  Status EncodePart(uint32_t position, const ManifestEntry& entry, uint64_t seed);

  // Valid until this thread's next call.
  Result<ByteView> Record(size_t chunk) const;

  std::map<std::string, Part> parts_;
  std::vector<Place> chunks_;
  std::vector<uint64_t> offsets_ = {0};  // Of each record in the update, and of its end.
  std::string first_records_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_UPDATE_ENCODER_H_
