// A tensor of two chunks in `lowrank`, the first with factors. What the upload gate lets in, the
// fold must be able to add up.

#include "compression/codecs/low_rank.h"

#include <cmath>

#include "compression/chunking.h"
#include "core/numeric.h"
#include "tests/fuzz/fuzz.h"

namespace fedpress {
namespace {

const TensorType& Type() {
  static const TensorType type = *TensorType::Of(DType::kF32, {257, 257});
  return type;
}

}  // namespace

// The input is the size of the first payload, and then both.
void Fuzz(ByteView input) {
  static const CodecSpec spec = *ParseCodecSpec("lowrank", {});
  if (input.size() < 2 || Load<uint16_t>(input) > input.size() - 2) return;
  const size_t cut = Load<uint16_t>(input);
  Prelude prelude;
  for (const uint32_t index : {0, 1}) {
    const ByteView payload = index == 0 ? input.subspan(2, cut) : input.subspan(2 + cut);
    const Chunk chunk = ChunkAt(Type(), index);
    const Result<const Codec*> decoder = prelude.Next(spec, chunk, payload);
    Buffer values(chunk.decoded_bytes());
    const bool decodes = decoder.ok() && (*decoder)->Decode(chunk, payload, values.bytes()).ok();
    Require(decodes == ValidateChunk(spec, chunk, payload).ok());
    if (!decodes) return;
    Require(std::ranges::all_of(As<float>(values.bytes()),
                                [](float value) { return value == 0 || std::isnormal(value); }));
  }
}

std::vector<std::string> Seeds() {
  std::vector<float> values(Type().elements());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::sin(static_cast<float>(i) / 9) + (i % 401 == 0 ? 3.0F : 0.0F);
  std::vector<std::string> seeds;
  for (const char* text : {"lowrank:bits=0.03", "lowrank:bits=0.1"}) {
    const auto encoder = *TensorEncoder::Plan(
        *ParseCodecSpec(text, {}), {Type(), DType::kF32, std::as_bytes(std::span(values))});
    const std::string first(AsText(*encoder.Encode(0)));
    seeds.push_back(std::string(AsText(BytesOf(static_cast<uint16_t>(first.size()))))
                        .append(first)
                        .append(AsText(*encoder.Encode(1))));
  }
  return seeds;
}

}  // namespace fedpress
