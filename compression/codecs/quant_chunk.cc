#include "compression/codecs/quant_chunk.h"

#include "compression/codecs/built_in.h"
#include "compression/kernels/bit_packing.h"
#include "core/hash.h"

namespace fedpress {
namespace {

using kernels::Bounds;
using kernels::QuantGrid;
using Run = QuantGroups::Run;

// Followed by the bounds of each group in the chunk's window, and the packed codes.
struct Header {
  uint8_t bits;
  QuantGroups::Kind kind;
  uint16_t zero;
  uint32_t parameter;
};

// Up or down at random, so that the expected decoded value is the input.
void QuantizeStochastically(std::span<const float> values, QuantGrid grid, uint64_t seed,
                            uint64_t first, std::span<int8_t> codes) {
  const double per_step = 1.0 / grid.step;
  const auto offset = static_cast<int>(grid.offset);
  for (size_t i = 0; i < values.size(); ++i) {
    const double chance = static_cast<uint32_t>(RandomBits(seed, first + i)) * 0x1p-32;
    const auto level = static_cast<int>((double{values[i]} - grid.low) * per_step + chance);
    codes[i] = static_cast<int8_t>(std::min(level - offset, offset - 1));
  }
}

}  // namespace

Result<QuantChunk> QuantChunk::Of(const Chunk& chunk, QuantGroups groups, int bits,
                                  std::span<const Bounds> bounds) {
  QuantChunk made(chunk, std::move(groups), bits);
  for (std::vector<float>* list : {&made.lows_, &made.highs_, &made.steps_})
    list->resize(bounds.size());
  for (size_t i = 0; i < bounds.size(); ++i) {
    const auto grid = QuantGrid::Spanning(bounds[i], bits);
    if (!grid.IsUsable()) return UsableGrid(bounds[i], bits).status();
    made.lows_[i] = bounds[i].low;
    made.highs_[i] = bounds[i].high;
    made.steps_[i] = grid.step;
  }
  return made;
}

Result<QuantChunk> QuantChunk::Read(const Chunk& chunk, ByteView payload) {
  if (payload.size() < sizeof(Header)) return CheckEncodedSize(payload, sizeof(Header));
  const auto header = Load<Header>(payload);
  if (header.bits < 1 || header.bits > 8 || header.zero != 0)
    return DataLoss("the header is damaged");
  ASSIGN_OR_RETURN(QuantGroups groups, QuantGroups::Of(chunk.shape, header.kind, header.parameter));
  const size_t count = groups.WindowOf(chunk.first, chunk.count).count;
  RETURN_IF_ERROR(CheckEncodedSize(payload, sizeof(Header) + count * sizeof(Bounds) +
                                                kernels::PackedBytes(chunk.count, header.bits)));
  std::vector<Bounds> bounds(count);
  Copy(payload.subspan(sizeof(Header), count * sizeof(Bounds)),
       std::as_writable_bytes(std::span(bounds)));
  return Of(chunk, std::move(groups), header.bits, bounds);
}

size_t QuantChunk::Write(std::span<const float> values, std::optional<uint64_t> seed,
                         MutableBytes out) const {
  Put(Header{static_cast<uint8_t>(bits_), groups_.kind(), 0, groups_.parameter()}, out);
  for (size_t i = 0; i < lows_.size(); ++i)
    Put(Bounds{lows_[i], highs_[i]}, out, sizeof(Header) + i * sizeof(Bounds));

  thread_local Buffer unpacked;
  const MutableBytes packed = out.subspan(CodesOffset(), kernels::PackedBytes(chunk_.count, bits_));
  const auto codes = AsMutable<int8_t>(bits_ == 8 ? packed : unpacked.Reset(chunk_.count));
  if (seed) {
    groups_.ForEachStretch(chunk_.first, chunk_.count, [&](const Run& run) {
      QuantizeStochastically(run.Of(values), GridOf(run.group), *seed, chunk_.first + run.offset,
                             run.Of(codes));
    });
  } else {
    groups_.ForEachRun(chunk_.first, chunk_.count, [&](const Run& run) {
      run.crosses_groups ? kernels::Quantize(run.Of(values), GridsOf(run), run.Of(codes))
                         : kernels::Quantize(run.Of(values), GridOf(run.group), run.Of(codes));
    });
  }
  if (bits_ < 8) kernels::Pack(codes, bits_, packed);
  return CodesOffset() + packed.size();
}

void QuantChunk::Decode(ByteView payload, std::span<float> values) const {
  const std::span<const int8_t> codes = CodesIn(payload);
  groups_.ForEachRun(chunk_.first, chunk_.count, [&](const Run& run) {
    run.crosses_groups ? kernels::Dequantize(run.Of(codes), GridsOf(run), run.Of(values))
                       : kernels::Dequantize(run.Of(codes), GridOf(run.group), run.Of(values));
  });
}

void QuantChunk::Accumulate(ByteView payload, double weight, std::span<double> sum) const {
  const std::span<const int8_t> codes = CodesIn(payload);
  groups_.ForEachRun(chunk_.first, chunk_.count, [&](const Run& run) {
    if (!run.crosses_groups)
      return kernels::AddDequantized(run.Of(codes), GridOf(run.group), weight, run.Of(sum));
    thread_local Buffer values;
    kernels::Dequantize(run.Of(codes), GridsOf(run), values.ResetAs<float>(run.length));
    kernels::AddScaled(values.bytes(), weight, run.Of(sum));
  });
}

size_t QuantChunk::CodesOffset() const { return sizeof(Header) + lows_.size() * sizeof(Bounds); }

std::span<const int8_t> QuantChunk::CodesIn(ByteView payload) const {
  const ByteView packed = payload.subspan(CodesOffset());
  if (bits_ == 8) return As<int8_t>(packed);
  thread_local Buffer unpacked;
  kernels::Unpack(packed, bits_, unpacked.ResetAs<int8_t>(chunk_.count));
  return As<int8_t>(unpacked.bytes());
}

QuantGrid QuantChunk::GridOf(size_t group) const {
  return {lows_[group], steps_[group], QuantGrid::OffsetAt(bits_)};
}

kernels::QuantGrids QuantChunk::GridsOf(const Run& run) const {
  return {std::span(lows_).subspan(run.group, run.length),
          std::span(steps_).subspan(run.group, run.length), QuantGrid::OffsetAt(bits_)};
}

}  // namespace fedpress
