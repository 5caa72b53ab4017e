// The bytes of `lowrank`, and the values that they stand for. docs/reference/formats.md has the
// layout.
//
// A tensor is the product of two thin matrices, its factors, plus a sparse rest. The factors are
// in its first chunk, and each chunk has its own part of the rest. The limits below keep every
// decoded value finite and none subnormal, whatever the bytes.

#ifndef FEDPRESS_COMPRESSION_LOW_RANK_FORMAT_H_
#define FEDPRESS_COMPRESSION_LOW_RANK_FORMAT_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "compression/low_rank/range_coder.h"
#include "fedpress/codec.h"

namespace fedpress::low_rank {

// A step has 16 significant bits, and a weight has 8.
inline constexpr float kFinestStep = 0x1p-76F;
inline constexpr float kCoarsestStep = 0x1p80F;
inline constexpr uint32_t kStepResolution = 1 << 8;  // In the last places of a float.
inline constexpr float kLeastWeight = 0x1p-24F;
inline constexpr float kWeightsBelow = 0x1p8F;
inline constexpr uint32_t kWeightResolution = 1 << 16;
inline constexpr uint32_t kMostFactorLevel = (1 << 15) - 1;
inline constexpr uint32_t kMostRestLevel = 1 << 24;
inline constexpr int kShiftsInStep = 64;

// A tensor as a matrix: its axes are split where that gives the shortest sides.
struct MatrixShape {
  static MatrixShape Of(std::span<const int64_t> shape);

  size_t rows = 0;  // All are 0 if the tensor can have no factors.
  size_t columns = 0;
  size_t most_rank = 0;
};

// One column of the left factor and one row of the right: it adds step * weight * left[i] *
// right[j] to element (i, j).
struct Component {
  float weight = 0;
  std::vector<int32_t> left;
  std::vector<int32_t> right;
};

// A tensor's components as two matrices.
class Factors {
 public:
  Factors() = default;
  Factors(MatrixShape shape, float step, std::span<const Component> components);

  static Result<Factors> Decode(MatrixShape shape, float step, ByteView bytes);

  size_t rank() const { return rank_; }
  size_t memory_bytes() const { return (left_.size() + right_.size()) * sizeof(float); }

  // The product's elements [first, first + count), valid until this thread's next call.
  std::span<float> Product(uint64_t first, size_t count) const;

 private:
  size_t rank_ = 0;
  size_t columns_ = 0;
  std::vector<float> left_;  // With the step and the weights in it.
  std::vector<float> right_;
};

// What coding one component has taught about the next.
class ComponentModel {
 public:
  explicit ComponentModel(MatrixShape shape);

  // False if the bytes are damaged.
  template <typename Coder>
  bool Code(Coder& coder, Component& component);

 private:
  struct Side {
    std::vector<uint32_t> activity;  // How large the levels at each index tend to be, in 256ths.
    std::array<BitModel, 6> sign_changes;
  };

  template <typename Coder>
  bool Code(Coder& coder, Side& side, std::vector<int32_t>& levels);

  NumberModel magnitudes_;
  Side left_;
  Side right_;
  uint32_t coded_ = 0;
};

// Writes components, of which the last can be taken back.
class FactorWriter {
 public:
  explicit FactorWriter(MatrixShape shape) : model_(shape) {}
  FactorWriter(const FactorWriter&) = delete;
  FactorWriter& operator=(const FactorWriter&) = delete;

  // Returns the bytes that the component takes. It must be kept before another is tried.
  size_t Try(Component& component);
  void Keep() { kept_ = encoder_; }

  size_t bytes() const { return bytes_.size(); }
  std::string Finish();

 private:
  std::string bytes_;
  RangeEncoder encoder_{bytes_};
  RangeEncoder kept_ = encoder_;
  ComponentModel model_;
};

// What a chunk adds to the product: `centre` everywhere, and (level + shift / 64) steps away from
// zero at each entry.
struct Rest {
  struct Entry {
    uint32_t index;
    int32_t level;  // Not 0.
  };

  float centre = 0;
  int shift = 0;  // From -32 to 31.
  std::vector<Entry> entries;

  float ValueOf(Entry entry, float step) const {
    const int32_t shifts = entry.level * kShiftsInStep + (entry.level < 0 ? -shift : shift);
    return static_cast<float>(shifts) * (step / kShiftsInStep);
  }

  // These are for a chunk of `count` elements.
  std::string Encode(size_t count) const;
  Status Decode(size_t count, ByteView bytes);
};

// One chunk's bytes, taken apart.
struct Payload {
  static Result<Payload> Parse(const Chunk& chunk, ByteView bytes);
  std::string Serialize() const;

  float step = 0;
  bool has_factors = false;  // Of the tensor.
  ByteView factors;          // Only in its first chunk.
  ByteView rest;
};

}  // namespace fedpress::low_rank

#endif  // FEDPRESS_COMPRESSION_LOW_RANK_FORMAT_H_
