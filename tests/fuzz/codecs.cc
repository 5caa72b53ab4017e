// Every codec's payloads. Validate, Decode and Accumulate must agree on each.

#include <cmath>

#include "compression/chunking.h"
#include "core/numeric.h"
#include "tests/fuzz/fuzz.h"

namespace fedpress {
namespace {

struct Header {
  uint8_t codec;
  uint8_t dtype;
  uint8_t rows;
  uint8_t chunk;
  uint16_t columns;
};

const std::vector<CodecSpec>& AllCodecs() {
  static const std::vector<CodecSpec> specs = [] {
    std::vector<CodecSpec> all;
    for (const CodecInfo& info : CodecRegistry().List())
      all.push_back(*ParseCodecSpec(info.name, {}));
    for (const char* text :
         {"quant:bits=3,axis=1", "quant:block=9", "threshold:form=bitmap", "entropy:bits=4"}) {
      all.push_back(*ParseCodecSpec(text, {}));
    }
    return all;
  }();
  return specs;
}

}  // namespace

void Fuzz(ByteView input) {
  constexpr std::array kDTypes = {DType::kF32, DType::kF64, DType::kBF16, DType::kI64};
  if (input.size() < sizeof(Header)) return;
  const auto header = Load<Header>(input);
  const ByteView payload = input.subspan(sizeof(Header));
  const CodecSpec& spec = AllCodecs()[header.codec % AllCodecs().size()];
  const TensorType type = *TensorType::Of(kDTypes[header.dtype % kDTypes.size()],
                                          {header.rows % 4 + 1, header.columns + 1});
  const Chunk chunk = CodedChunkAt(type, header.chunk % ChunkCount(type), spec.info);

  Buffer values(chunk.decoded_bytes());
  const bool is_valid = spec.codec->Validate(chunk, payload).ok();
  const bool decodes = spec.codec->Decode(chunk, payload, values.bytes()).ok();
  Require(is_valid == (decodes && CheckFinite(chunk.dtype, values.bytes()).ok()));
  if (chunk.dtype != DType::kF32) return;
  std::vector<double> sum(chunk.count);
  const bool adds = spec.codec->Accumulate(chunk, payload, 1, sum).ok();
  if (is_valid) Require(adds && std::ranges::equal(sum, As<float>(values.bytes())));
}

std::vector<std::string> Seeds() {
  std::vector<float> values(200);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::pow(std::sin(static_cast<float>(i)), 5.0F);
  const TensorType type = *TensorType::Of(DType::kF32, {2, 100});
  std::vector<std::string> seeds;
  for (const CodecSpec& spec : AllCodecs()) {
    const Header header{.codec = static_cast<uint8_t>(seeds.size()), .rows = 1, .columns = 99};
    const auto encoder =
        *TensorEncoder::Plan(spec, {type, DType::kF32, std::as_bytes(std::span(values))});
    seeds.push_back(std::string(AsText(BytesOf(header))).append(AsText(*encoder.Encode(0))));
  }
  return seeds;
}

}  // namespace fedpress
