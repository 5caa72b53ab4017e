// Calls every function of the compression library, with codecs on both sides of its boundary: the
// app calls the library's through their virtual functions, and the library calls the app's.
//
// Usage: cpp_codecs PLUGIN

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iostream>

#include "expect.h"
#include "fedpress/encoded_tensor.h"
#include "fedpress/safetensors.h"

namespace {

using fedpress::Chunk;
using fedpress::DType;
using fedpress::EncodedTensor;
using fedpress::Result;
using fedpress::Status;
using fedpress::Tensor;
using fedpress::TensorType;

constexpr int64_t kRows = 700;  // Two chunks.
constexpr int64_t kColumns = 100;

float ValueAt(size_t i) { return static_cast<float>(i % 101) - 50; }

class ScalingEncoder final : public fedpress::ChunkEncoder {
 public:
  ScalingEncoder(std::span<const float> values, float factor) : values_(values), factor_(factor) {}

  Result<size_t> Encode(const Chunk& chunk, std::span<std::byte> out) const override {
    for (size_t i = 0; i < chunk.count; ++i) {
      const float value = values_[chunk.first + i] * factor_;
      std::memcpy(&out[i * sizeof(value)], &value, sizeof(value));
    }
    return chunk.decoded_bytes();
  }

  double ErrorBound() const override { return 50 * factor_; }

 private:
  std::span<const float> values_;
  float factor_;
};

// Multiplies by its setting `by`, so that the result shows whether the setting has arrived.
class ScalingCodec final : public fedpress::Codec {
 public:
  fedpress::CodecInfo Info() const override { return {2000, "scaling", "multiplies", false}; }

  Result<fedpress::CodecTraits> Check(const fedpress::CodecParams& params) const override {
    if (Status status = params.AllowOnly({"by"}); !status.ok()) return status;
    return fedpress::CodecTraits{};
  }

  Result<std::unique_ptr<fedpress::ChunkEncoder>> Plan(
      const fedpress::CodecParams& params, const fedpress::PlanInput& input) const override {
    EXPECT(input.dtype == DType::kF32 && input.shape.size() == 2 && input.shape[0] == kRows);
    EXPECT(input.state.size() == fedpress::kCodecStateBytes);
    return std::make_unique<ScalingEncoder>(input.floats(), *params.Number("by", 1, 0, 10));
  }

  Status Decode(const Chunk& chunk, std::span<const std::byte> encoded,
                std::span<std::byte> out) const override {
    EXPECT(chunk.shape[1] == kColumns && encoded.size() == out.size());
    std::ranges::copy(encoded, out.begin());
    return {};
  }
};

Tensor MakeTensor() {
  Tensor tensor(*TensorType::Of(DType::kF32, {kRows, kColumns}));
  size_t i = 0;
  for (float& value : tensor.values<float>()) value = ValueAt(i++);
  return tensor;
}

bool IsNear(const Tensor& tensor, float factor, double tolerance, size_t first = 0) {
  return std::ranges::all_of(tensor.values<float>(), [&](float value) {
    return std::abs(value - factor * ValueAt(first++)) <= tolerance;
  });
}

void CheckTensorsAndFiles(const Tensor& tensor) {
  EXPECT(tensor.type().ToString() == "F32[700, 100]" && tensor.type().dtype_name() == "F32");
  EXPECT(tensor.type().elements() == 70000 && tensor.type().bytes() == 280000);
  EXPECT(TensorType::Named("F8_E4M3", {3}, 3)->dtype() == DType::kOpaque);
  EXPECT(TensorType::Of(DType::kF32, {-1}).status().code() ==
         fedpress::StatusCode::kInvalidArgument);
  try {
    tensor.values<double>();
    EXPECT(!"an exception from the library");
  } catch (const std::logic_error&) {
  }

  std::vector<int32_t> own = {1, 2, 3};
  Tensor copy = *Tensor::Borrow<int32_t>({3}, own);
  EXPECT(copy.values<int32_t>().data() == own.data());
  copy = tensor;
  fedpress::Model model = {.tensors = {{"w", copy}}, .metadata = {{"by", "an app"}}};
  EXPECT(fedpress::WriteSafetensors(model, "written.safetensors").ok());
  model = *fedpress::ReadSafetensors("written.safetensors");
  EXPECT(model.metadata.at("by") == "an app" && IsNear(model.tensors.at("w"), 1, 0));
}

void CheckEncodedTensors(const Tensor& tensor, const fedpress::CodecRegistry& registry) {
  const EncodedTensor encoded =
      *EncodedTensor::Encode(tensor, "scaling:by=2", {.registry = registry, .threads = 2});
  EXPECT(encoded.type() == tensor.type() && encoded.codec().id == 2000);
  EXPECT(IsNear(*EncodedTensor::Parse(encoded.bytes(), registry)->Decode(2), 2, 0));

  const EncodedTensor part =
      *EncodedTensor::ParsePart(encoded.header(), *encoded.ChunkBytes(69000, 10), registry);
  Tensor some(*TensorType::Of(DType::kF32, {10}));
  EXPECT(part.DecodeInto(69000, some).ok() && IsNear(some, 2, 0, 69000));
  std::vector<double> sum(10, 1);
  EXPECT(part.AddTo(69000, sum, 0.5).ok() && sum[9] == 1 + ValueAt(69009));

  const auto drawn = [&](uint64_t seed) {
    return *EncodedTensor::Encode(tensor, "quant:round=stochastic", {.seed = seed});
  };
  EXPECT(IsNear(*drawn(1).Decode(), 1, 100.1 / 255));
  EXPECT(std::ranges::equal(drawn(1).bytes(), drawn(1).bytes()));
  EXPECT(!std::ranges::equal(drawn(1).bytes(), drawn(2).bytes()));

  const Tensor signs = *EncodedTensor::Encode(tensor, "sign", {.registry = registry})->Decode();
  EXPECT(std::abs(signs.values<float>()[0] + 25.25) < 0.01);  // The mean magnitude.
}

void CheckABuiltInCodec(const Tensor& tensor, const fedpress::Codec& quant) {
  const fedpress::CodecParams params(fedpress::CodecParams::Values{{"round", "stochastic"}});
  const fedpress::CodecTraits traits = *quant.Check(params);
  EXPECT(traits.unbiased && !traits.updates_only && traits.unfit_for_training.empty());
  EXPECT(quant.Info().name == "quant" && !quant.Info().lossless);

  std::vector<std::byte> state(fedpress::kCodecStateBytes);
  const fedpress::Shape& shape = tensor.type().shape();
  const auto encoder = *quant.Plan(params, {DType::kF32, shape, tensor.bytes(), 5, state});
  const double bound = encoder->ErrorBound();
  EXPECT(bound > 0.3 && bound < 0.5 && std::isinf(encoder->ResidualLimit()));

  const Chunk chunk = {DType::kF32, shape, fedpress::kChunkElements, 70000 - 65536};
  std::vector<std::byte> bytes(fedpress::kMaxChunkBytes);
  bytes.resize(*encoder->Encode(chunk, bytes));
  Tensor decoded(*TensorType::Of(DType::kF32, {static_cast<int64_t>(chunk.count)}));
  EXPECT(quant.Decode(chunk, bytes, decoded.bytes()).ok() &&
         IsNear(decoded, 1, bound, chunk.first));
  std::vector<double> sum(chunk.count);
  EXPECT(quant.Accumulate(chunk, bytes, 2, sum).ok() && sum[7] == 2 * decoded.values<float>()[7]);
  EXPECT(quant.Validate(chunk, bytes).ok());
  bytes.pop_back();
  EXPECT(!quant.Validate(chunk, bytes).ok());
}

}  // namespace

int main(int argc, char** argv) try {
  EXPECT(argc == 2);
  fedpress::CodecRegistry registry;
  EXPECT(registry.Add(std::make_shared<ScalingCodec>()).ok() && registry.Load(argv[1]).ok());
  EXPECT(registry.List().front().lossless && registry.List().back().summary == "multiplies");
  EXPECT(registry.Find("sign") == registry.Find(fedpress::kFirstPluginCodecId));

  const Tensor tensor = MakeTensor();
  CheckTensorsAndFiles(tensor);
  CheckEncodedTensors(tensor, registry);
  CheckABuiltInCodec(tensor, *registry.Find("quant"));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
