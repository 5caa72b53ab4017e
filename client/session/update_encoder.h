#ifndef FEDPRESS_CLIENT_SESSION_UPDATE_ENCODER_H_
#define FEDPRESS_CLIENT_SESSION_UPDATE_ENCODER_H_

#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "client/session/held_model.h"
#include "compression/chunking.h"
#include "compression/record_series.h"

namespace fedpress::internal {

// Turns trained weights into frames, with error feedback: what a biased codec leaves out of one
// update is kept as a residual, and added to the next (Seide et al. 2014).
//
// It holds the residual and the update's values. Encoding is deterministic, so it keeps only as
// many encoded bytes as there is room for, and makes the others again whenever they are needed.
class UpdateEncoder {
 public:
  // Gives a chunk's new values.
  using Rewriter =
      std::function<std::span<double>(size_t tensor, const TensorView& values, uint32_t index)>;

  struct GatherOptions {
    bool only_changes = false;  // Floating buffers are differences too, and other buffers zeros.
    bool adds_residuals = true;
  };

  // The memory of the last residual is kept for the next update's values, unless a download is so
  // large that the transport's read-ahead needs the room.
  void MakeRoomForDownload(const HeldModel& base, uint64_t bytes);

  // Takes the update's values from `trained`, which has passed CheckFitsJob. Fails, naming the
  // tensor, for a value that is not finite.
  Status Gather(const HeldModel& base, const Model& trained, GatherOptions how,
                const std::stop_token& stop);
  void AddResiduals(const Manifest& manifest);

  // The gathered or restored values of every uploaded tensor.
  std::vector<TensorView> Values(const Manifest& manifest);
  // Replaces each chunk of the floating ones.
  void Rewrite(const Manifest& manifest, const Rewriter& rewrite);

  // Encodes the gathered or restored values, in the codec that `specs` has at each position. Fails,
  // naming the tensor, if its codec refuses them.
  Status Encode(const HeldModel& base, std::span<const SharedSpec> specs, uint64_t seed,
                const std::stop_token& stop);

  // Makes the update one without frames.
  void Clear();

  // These need Encode or Clear.
  uint64_t bytes() const { return series_.bytes(); }
  Status ForEachFrame(uint64_t first_chunk, const RecordSeries::FrameSink& sink) const;

  // Call when those frames were accepted. Only then do the residuals change, so an update that was
  // refused or too late leaves them as they were.
  Status Commit();

  // The same for a secure update, which uses no codec. The residuals become the values with
  // `keeps_values`, and zeros otherwise.
  void CommitAsResiduals(const Manifest& manifest, bool keeps_values);

  void SaveResiduals(StateWriter& writer) const;
  Status RestoreResiduals(StateReader& reader);
  // An older SDK saved each codec's state without the codec's name. This assigns such states to the
  // upload codecs of `manifest`, which was saved with them, and returns whether there were any.
  bool AssignStateOwners(const Manifest& manifest);
  void SaveValues(const Manifest& manifest, StateWriter& writer) const;
  Status RestoreValues(const Manifest& manifest, StateReader& reader);

 private:
  // One uploaded tensor. All is in master precision.
  struct Part {
    Buffer residual;  // Empty stands for zeros.
    CodecState state{};
    std::string state_owner;  // The codec that left it; any other starts from zeros.

    Buffer values;  // Trained - handed + residual; for a buffer, its values.
    CodecState next_state{};
    uint32_t position = 0;
    DType dtype = DType::kF32;
    CodecSpec spec;
    std::optional<TensorEncoder> encoder;
  };

  struct ChunkLocation {
    Part* part;
    uint32_t index;
  };

  static Status GatherPart(const HeldModel& base, uint32_t position, const Model& trained,
                           GatherOptions how, Part& part);
  Status EncodePart(uint32_t position, const ManifestEntry& entry, const CodecSpec& spec,
                    uint64_t seed);

  ByteView KeptRecord(size_t chunk) const;  // Empty if it is not kept.
  // Valid until this thread's next call.
  Result<ByteView> Record(size_t chunk) const;

  std::map<std::string, Part> parts_;
  std::vector<ChunkLocation> chunks_;
  RecordSeries series_;
  std::string first_records_;
  uint64_t room_for_records_ = 0;
  bool freed_values_ = false;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_UPDATE_ENCODER_H_
