#ifndef FEDPRESS_CLIENT_UPDATE_ENCODER_H_
#define FEDPRESS_CLIENT_UPDATE_ENCODER_H_

#include <map>
#include <stop_token>
#include <string>
#include <vector>

#include "client/held_model.h"
#include "compression/chunking.h"

namespace fedpress::internal {

// Turns trained weights into frames, with error feedback: what a biased codec leaves out of one
// update is kept as a residual, and added to the next (Seide et al. 2014).
class UpdateEncoder {
 public:
  // `trained` has passed CheckFitsJob. Fails, naming the tensor, for a non-finite value.
  Status Encode(const HeldModel& base, const Model& trained, uint64_t seed,
                const std::stop_token& stop);

  // Of the last Encode.
  std::span<const std::string> frames() const { return std::span(frames_).first(frames_used_); }

  // Call when those frames were accepted. Only then do the residuals change, so an update that was
  // refused or too late takes nothing with it and leaves nothing behind.
  void Commit();

 private:
  struct Carry {
    Buffer residual;  // In master precision. Empty stands for zeros.
    CodecState state{};
  };

  struct Feedback {
    Carry committed;
    Carry pending;
  };

  Status EncodeTrainable(uint32_t position, const HeldModel& base, const Tensor& trained,
                         uint64_t seed);
  Status EncodeBuffer(uint32_t position, const ManifestEntry& entry, const Tensor& trained);
  void Append(const ChunkRecord& record);

  std::map<std::string, Feedback> feedback_;
  Buffer scratch_;
  std::vector<std::string> frames_;  // Kept between updates, for their memory.
  size_t frames_used_ = 0;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_UPDATE_ENCODER_H_
