#ifndef FEDPRESS_CLIENT_SESSION_UPDATE_ENCODER_H_
#define FEDPRESS_CLIENT_SESSION_UPDATE_ENCODER_H_

#include <limits>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "client/session/update_values.h"
#include "compression/low_rank/budget.h"
#include "compression/record_series.h"

namespace fedpress::internal {

// Turns an update's values into frames. Encoding is deterministic, so it keeps only as many encoded
// bytes as there is room for, and makes the others again whenever they are needed.
class UpdateEncoder {
 public:
  // All arguments must outlive this.
  UpdateEncoder(const HeldModel& base, UpdateValues& values, Residuals& residuals)
      : base_(base), values_(values), residuals_(residuals) {}

  // Encodes the gathered or restored values, in the codec that `specs` has at each position. Fails,
  // naming the tensor, if its codec refuses them.
  Status Encode(std::span<const SharedSpec> specs, uint64_t seed, const std::stop_token& stop);

  // Makes the update one without frames. Call it before the values change.
  void Clear();

  // These need Encode or Clear.
  uint64_t bytes() const { return series_.bytes(); }
  double sent_share() const { return sent_share_; }  // See UploadHeader.
  Status ForEachFrame(uint64_t first_chunk, const RecordSeries::FrameSink& sink) const;

  // Call when those frames were accepted. Only then do the residuals change, so an update that was
  // refused or too late leaves them as they were.
  void Commit(const v1::UploadHeader& header);

 private:
  // One uploaded tensor.
  struct Part {
    SharedSpec spec;
    size_t first_chunk = 0;
    double residual_limit = std::numeric_limits<double>::infinity();

    // A codec that needs a whole tensor from the folder has it only for a while, and a budget needs
    // several. Such a part keeps all of its records, and no encoder.
    std::optional<TensorEncoder> encoder;
    std::string records;
  };

  struct ChunkLocation {
    uint32_t position;
    uint32_t index;
  };

  using Payloads = std::vector<std::string>;

  Result<std::map<uint32_t, Payloads>> EncodeBudgets(std::span<const SharedSpec> specs,
                                                     uint64_t seed, const std::stop_token& stop);
  // `finished` is empty unless the tensor shares a budget.
  Status EncodePart(uint32_t position, SharedSpec spec, uint64_t seed, const Payloads& finished);
  static Status Plan(Part& part, const TensorType& type, TensorUpdate& tensor);
  Status LeaveResidual(uint32_t position, StoredTensor& values) const;

  ByteView KeptRecord(size_t chunk) const;  // Empty if it is not kept.
  // Valid until this thread's next call.
  Result<ByteView> Record(size_t chunk) const;

  const HeldModel& base_;
  UpdateValues& values_;
  Residuals& residuals_;
  std::vector<Part> parts_;  // By position.
  std::vector<ChunkLocation> chunks_;
  RecordSeries series_;
  std::string first_records_;
  uint64_t room_for_records_ = 0;
  double sent_share_ = 0;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_UPDATE_ENCODER_H_
