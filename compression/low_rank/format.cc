#include "compression/low_rank/format.h"

#include <cmath>
#include <cstdlib>
#include <utility>

#include "compression/kernels/matrix.h"
#include "core/errors.h"

namespace fedpress::low_rank {
namespace {

constexpr uint32_t kHasFactorsBit = 1;  // Of the step's bits, below its resolution.
constexpr uint32_t kOne = NumberModel::kOne;
constexpr uint32_t kEvenOdds = kCertain / 2;

// A size in base 128, low digits first, and then so many bytes.
void AppendField(ByteView field, std::string& out) {
  size_t size = field.size();
  for (; size >= 0x80; size >>= 7) out.push_back(static_cast<char>(size | 0x80));
  out.push_back(static_cast<char>(size));
  out.append(AsText(field));
}

bool TakeField(ByteView& bytes, ByteView& field) {
  size_t size = 0;
  for (size_t digit = 0; digit < std::min<size_t>(3, bytes.size()); ++digit) {
    size |= (static_cast<size_t>(bytes[digit]) & 0x7f) << 7 * digit;
    if (static_cast<size_t>(bytes[digit]) >= 0x80) continue;
    if (size >= bytes.size() - digit) return false;
    field = bytes.subspan(digit + 1, size);
    bytes = bytes.subspan(digit + 1 + size);
    return true;
  }
  return false;
}

// Gaps and levels are each expected to be like the last few. A decoder's `rest` begins empty.
template <typename Coder>
bool CodeRest(Coder& coder, const Rest& given, size_t count, Rest* decoded) {
  const bool has_centre = coder.Bit(kEvenOdds, given.centre != 0);
  const auto centre = std::bit_cast<float>(
      CodeRaw(coder, std::bit_cast<uint32_t>(given.centre), has_centre ? 32 : 0));
  if (has_centre && !(std::abs(centre) >= kFinestStep && std::abs(centre) <= kCoarsestStep))
    return false;
  const uint32_t entries = CodeUnbounded(coder, static_cast<uint32_t>(given.entries.size()));
  if (entries > count) return false;
  const uint32_t shift = CodeRaw(coder, given.shift + kShiftsInStep / 2, entries > 0 ? 6 : 0);
  if (decoded != nullptr) {
    decoded->centre = centre;
    decoded->shift = static_cast<int>(shift) - kShiftsInStep / 2;
    decoded->entries.resize(entries);
  }

  NumberModel gaps;
  NumberModel levels;
  BitModel sign_changes;
  const auto even_gap = static_cast<uint32_t>((count - entries) * kOne / (entries + 1));
  uint32_t recent_gap = even_gap;
  uint32_t recent_level = kOne / 4;
  uint32_t next = 0;
  bool was_negative = false;
  for (uint32_t i = 0; i < entries; ++i) {
    const Rest::Entry entry = decoded == nullptr ? given.entries[i] : Rest::Entry{};
    const uint64_t gap = gaps.Code(coder, entry.index - next, recent_gap);
    const uint64_t level = 1 + levels.Code(coder, std::abs(entry.level) - 1, recent_level);
    if (gap >= count - next || level > kMostRestLevel) return false;
    const bool changes = (entry.level < 0) != was_negative;
    was_negative ^= gap == 0 ? sign_changes.Code(coder, changes) : coder.Bit(kEvenOdds, changes);
    next += static_cast<uint32_t>(gap) + 1;
    recent_gap = static_cast<uint32_t>((3 * uint64_t{recent_gap} + gap * kOne) / 4);
    recent_level = static_cast<uint32_t>((15 * uint64_t{recent_level} + (level - 1) * kOne) / 16);
    if (decoded != nullptr)
      decoded->entries[i] = {next - 1, static_cast<int32_t>(level) * (was_negative ? -1 : 1)};
  }
  return true;
}

}  // namespace

// A chunk's product is worked out in whole rows, and factors are held in memory; hence the limits.
MatrixShape MatrixShape::Of(std::span<const int64_t> shape) {
  constexpr uint64_t kMostColumns = 2 * kChunkElements;
  constexpr uint64_t kMostLevels = 1 << 23;
  constexpr uint64_t kMostRank = 256;
  uint64_t elements = 1;
  for (const int64_t size : shape) elements *= static_cast<uint64_t>(size);
  uint64_t sides = kMostLevels + 1;
  MatrixShape best;
  uint64_t rows = 1;
  for (const int64_t size : shape) {
    rows *= static_cast<uint64_t>(size);
    const uint64_t columns = elements / std::max<uint64_t>(rows, 1);
    if (columns > kMostColumns || rows + columns >= sides || rows + columns > elements) continue;
    sides = rows + columns;
    best = {static_cast<size_t>(rows), static_cast<size_t>(columns),
            static_cast<size_t>(std::min(
                kMostRank, std::min(elements, kMostLevels) / std::max<uint64_t>(sides, 1)))};
  }
  return best;
}

Factors::Factors(MatrixShape shape, float step, std::span<const Component> components)
    : rank_(components.size()), columns_(shape.columns), left_(shape.rows * rank_) {
  right_.reserve(rank_ * columns_);
  for (size_t k = 0; k < rank_; ++k) {
    const float scale = step * components[k].weight;
    for (size_t row = 0; row < shape.rows; ++row)
      left_[row * rank_ + k] = scale * static_cast<float>(components[k].left[row]);
    right_.insert(right_.end(), components[k].right.begin(), components[k].right.end());
  }
}

Result<Factors> Factors::Decode(MatrixShape shape, float step, ByteView bytes) {
  RangeDecoder decoder(bytes);
  ComponentModel model(shape);
  std::vector<Component> components;
  while (decoder.Bit(kEvenOdds, false)) {
    if (components.size() == shape.most_rank)
      return DataLoss("expected a rank of {} at most", shape.most_rank);
    Component& next = components.emplace_back(
        Component{0, std::vector<int32_t>(shape.rows), std::vector<int32_t>(shape.columns)});
    if (!model.Code(decoder, next) || decoder.is_past_end()) return DataLoss("a factor is damaged");
  }
  if (!decoder.is_at_end() || components.empty()) return DataLoss("a factor is damaged");
  return Factors(shape, step, components);
}

std::span<float> Factors::Product(uint64_t first, size_t count) const {
  thread_local Buffer memory;
  const size_t columns = rank_ > 0 ? columns_ : 1;
  const auto top = static_cast<size_t>(first / columns);
  const auto skipped = static_cast<size_t>(first % columns);
  const size_t rows = (skipped + count + columns - 1) / columns;
  const std::span<float> product = memory.ResetAs<float>(rows * columns);
  kernels::Multiply(std::span(left_).subspan(top * rank_, rows * rank_), right_, rank_, product);
  return product.subspan(skipped, count);
}

ComponentModel::ComponentModel(MatrixShape shape)
    : left_{std::vector<uint32_t>(shape.rows, 256)},
      right_{std::vector<uint32_t>(shape.columns, 256)} {}

template <typename Coder>
bool ComponentModel::Code(Coder& coder, Component& component) {
  constexpr auto kLeast = std::bit_cast<uint32_t>(kLeastWeight);
  const uint32_t code = (std::bit_cast<uint32_t>(component.weight) - kLeast) / kWeightResolution;
  component.weight = std::bit_cast<float>(kLeast + CodeRaw(coder, code, 12) * kWeightResolution);
  ++coded_;
  return Code(coder, left_, component.left) && Code(coder, right_, component.right);
}

// A level is expected to be like those of earlier components at its index, since some units of a
// layer are busier than others; and like the two before it, as neighbouring pixels are.
template <typename Coder>
bool ComponentModel::Code(Coder& coder, Side& side, std::vector<int32_t>& levels) {
  uint64_t total = 0;
  for (const int32_t level : levels) total += std::abs(level);
  const uint32_t mean_class =
      CodeRaw(coder, rans::ClassOf(static_cast<uint32_t>(total * kOne / levels.size())), 6);
  if (mean_class > rans::ClassOf(kMostFactorLevel * kOne)) return false;
  const uint64_t mean = NumberModel::SmallestIn(mean_class) * 9 / 8 + 1;
  const uint64_t per_mean = (uint64_t{256} * kOne << 16) / mean;
  const int memory = std::min(static_cast<int>(std::bit_width(coded_ + 1)), 4);

  int32_t last = 0;
  int32_t before_last = 0;
  for (size_t i = 0; i < levels.size(); ++i) {
    uint32_t& activity = side.activity[i];
    const uint64_t neighbours = 2 * std::abs(last) + std::abs(before_last);
    const uint64_t expected = (9 * (mean * activity >> 8) + neighbours * kOne) / 12;
    const uint64_t magnitude =
        magnitudes_.Code(coder, std::abs(levels[i]), static_cast<uint32_t>(expected));
    if (magnitude > kMostFactorLevel) return false;
    const auto relative =
        static_cast<uint32_t>(std::min<uint64_t>(magnitude * per_mean >> 16, 1 << 14));
    activity += (relative >> memory) - (activity >> memory);

    auto level = static_cast<int32_t>(magnitude);
    if (level != 0) {
      const bool was_negative = (last != 0 ? last : before_last) < 0;
      BitModel& changes = side.sign_changes[2 * std::min(std::abs(last), 2) + (level > 1 ? 1 : 0)];
      level = changes.Code(coder, (levels[i] < 0) != was_negative) != was_negative ? -level : level;
    }
    before_last = std::exchange(last, levels[i] = level);
  }
  return true;
}

size_t FactorWriter::Try(Component& component) {
  encoder_.Bit(kEvenOdds, true);
  model_.Code(encoder_, component);
  return encoder_.bytes() - kept_.bytes();
}

std::string FactorWriter::Finish() {
  bytes_.resize(kept_.bytes());
  kept_.Bit(kEvenOdds, false);
  kept_.Finish();
  return std::move(bytes_);
}

std::string Rest::Encode(size_t count) const {
  std::string bytes;
  if (centre == 0 && entries.empty()) return bytes;
  RangeEncoder encoder(bytes);
  CodeRest(encoder, *this, count, nullptr);
  encoder.Finish();
  return bytes;
}

Status Rest::Decode(size_t count, ByteView bytes) {
  centre = 0;
  entries.clear();
  RangeDecoder decoder(bytes);
  if (bytes.empty() || (CodeRest(decoder, Rest(), count, this) && decoder.is_at_end())) return {};
  return DataLoss("the coded levels are damaged");
}

Result<Payload> Payload::Parse(const Chunk& chunk, ByteView bytes) {
  const uint32_t bits = bytes.size() < sizeof(uint32_t) ? 0 : Load<uint32_t>(bytes);
  Payload payload{std::bit_cast<float>(bits & ~kHasFactorsBit), (bits & kHasFactorsBit) != 0};
  if (bits % kStepResolution > kHasFactorsBit ||
      !(payload.step >= kFinestStep && payload.step <= kCoarsestStep))
    return DataLoss("the chunk has no usable step");
  bytes = bytes.subspan(sizeof(bits));
  if ((payload.has_factors && chunk.first == 0 && !TakeField(bytes, payload.factors)) ||
      !TakeField(bytes, payload.rest) || !bytes.empty())
    return DataLoss("the chunk's parts do not add up to its size");
  return payload;
}

std::string Payload::Serialize() const {
  const uint32_t bits = std::bit_cast<uint32_t>(step) | (has_factors ? kHasFactorsBit : 0);
  std::string bytes(AsText(BytesOf(bits)));
  if (!factors.empty()) AppendField(factors, bytes);
  AppendField(rest, bytes);
  return bytes;
}

}  // namespace fedpress::low_rank
