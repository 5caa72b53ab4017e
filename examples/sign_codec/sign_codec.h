// A codec of your own: one bit for each value, its sign, times the tensor's mean magnitude (scaled
// signSGD; Karimireddy et al. 2019). It needs only the public header.

#ifndef FEDPRESS_EXAMPLES_SIGN_CODEC_SIGN_CODEC_H_
#define FEDPRESS_EXAMPLES_SIGN_CODEC_SIGN_CODEC_H_

#include <algorithm>
#include <cmath>
#include <cstring>

#include "fedpress/codec.h"

namespace example {

// A chunk is the f32 scale, and then a bit for each value that is set if it is negative.
constexpr size_t SignChunkBytes(size_t count) { return sizeof(float) + (count + 7) / 8; }

class SignEncoder final : public fedpress::ChunkEncoder {
 public:
  explicit SignEncoder(std::span<const float> values) : values_(values) {
    double total = 0;
    for (const float value : values) {
      total += std::abs(value);
      largest_ = std::max(largest_, std::abs(value));
    }
    scale_ = static_cast<float>(total / static_cast<double>(values.size()));
  }

  fedpress::Result<size_t> Encode(const fedpress::Chunk& chunk,
                                  std::span<std::byte> out) const override {
    std::memset(out.data(), 0, SignChunkBytes(chunk.count));
    std::memcpy(out.data(), &scale_, sizeof(scale_));
    for (size_t i = 0; i < chunk.count; ++i) {
      if (values_[chunk.first + i] < 0) out[sizeof(scale_) + i / 8] |= std::byte{1} << i % 8;
    }
    return SignChunkBytes(chunk.count);
  }

  double ErrorBound() const override { return largest_; }

 private:
  std::span<const float> values_;
  float scale_ = 0;
  float largest_ = 0;
};

class SignCodec final : public fedpress::Codec {
 public:
  fedpress::CodecInfo Info() const override {
    return {.id = 1024, .name = "sign", .summary = "each value's sign, times the mean magnitude"};
  }

  fedpress::Result<fedpress::CodecTraits> Check(
      const fedpress::CodecParams& params) const override {
    if (fedpress::Status status = params.AllowOnly({}); !status.ok()) return status;
    return fedpress::CodecTraits{.updates_only = true};
  }

  fedpress::Result<std::unique_ptr<fedpress::ChunkEncoder>> Plan(
      const fedpress::CodecParams& /*params*/, const fedpress::PlanInput& input) const override {
    return std::make_unique<SignEncoder>(input.floats());
  }

  fedpress::Status Decode(const fedpress::Chunk& chunk, std::span<const std::byte> encoded,
                          std::span<std::byte> out) const override {
    if (encoded.size() != SignChunkBytes(chunk.count)) {
      return {fedpress::StatusCode::kDataLoss, "a chunk of signs has the wrong length"};
    }
    float scale = 0;
    std::memcpy(&scale, encoded.data(), sizeof(scale));
    for (size_t i = 0; i < chunk.count; ++i) {
      const bool negative =
          std::to_integer<bool>(encoded[sizeof(scale) + i / 8] >> i % 8 & std::byte{1});
      const float value = negative ? -scale : scale;
      std::memcpy(&out[i * sizeof(value)], &value, sizeof(value));
    }
    return {};
  }
};

}  // namespace example

#endif  // FEDPRESS_EXAMPLES_SIGN_CODEC_SIGN_CODEC_H_
