#include "compression/exact_chunk.h"

#include <cmath>
#include <vector>

#include "core/hash.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

std::string Decoded(const Chunk& chunk, const ExactChunk& encoded, ByteView base) {
  Buffer out(chunk.decoded_bytes());
  const ChunkRecord record{.codec = encoded.codec, .payload = AsBytes(encoded.payload)};
  EXPECT_TRUE(DecodeExactly(chunk, record, base, out.bytes()).ok());
  return std::string(AsText(out.bytes()));
}

// Random bits have NaNs, infinities and both zeros, and changed ones wrap around in every way.
TEST(ExactChunk, AnyBitsComeBackFromTheirDifference) {
  for (const DType dtype : {DType::kF16, DType::kBF16, DType::kF32, DType::kF64, DType::kI8,
                            DType::kI64, DType::kOpaque}) {
    const Chunk chunk{.dtype = dtype, .count = 5000};
    std::string base(chunk.decoded_bytes(), '\0');
    for (size_t i = 0; i < base.size(); ++i) base[i] = static_cast<char>(RandomBits(1, i));
    std::string values = base;
    for (size_t i = 0; i < values.size(); i += 7) values[i] = static_cast<char>(RandomBits(2, i));

    const ExactChunk encoded = *EncodeExactly(chunk, AsBytes(values), AsBytes(base));
    EXPECT_EQ(encoded.codec, kDifferenceCodecId);
    EXPECT_EQ(Decoded(chunk, encoded, AsBytes(base)), values);
    EXPECT_EQ(Decoded(chunk, *EncodeExactly(chunk, AsBytes(values), {}), {}), values);
  }
}

// The format, by a frame that has its byte planes as they are.
TEST(ExactChunk, DifferencesCountTheFloatsInBetween) {
  const std::vector<float> base = {1, -1, 0};
  const std::string planes("\2\1\3\0\0\0\0\0\0\0\0\0", 12);  // +1, -1 and -2.
  const std::string frame = std::string("\x28\xb5\x2f\xfd\x20\x0c\x61\0\0", 9) + planes;
  const std::vector<float> expected = {std::nextafter(1.0F, 2.0F), std::nextafter(-1.0F, -2.0F),
                                       std::nextafter(0.0F, -1.0F)};
  EXPECT_EQ(Decoded({.dtype = DType::kF32, .count = 3}, {kDifferenceCodecId, frame},
                    std::as_bytes(std::span(base))),
            AsText(std::as_bytes(std::span(expected))));
}

TEST(ExactChunk, RefusesADifferenceFromNothingAndLossyCodecs) {
  Buffer out(4);
  for (const CodecId codec : {kDifferenceCodecId, CodecId{2}})
    EXPECT_FAILS(DecodeExactly({.count = 1}, {.codec = codec}, {}, out.bytes()),
                 "unexpected codec");
}

}  // namespace
}  // namespace fedpress
