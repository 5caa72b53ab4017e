// A round's updates, read one chunk of the model at a time.

#ifndef FEDPRESS_SERVER_AGGREGATION_COHORT_H_
#define FEDPRESS_SERVER_AGGREGATION_COHORT_H_

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "compression/codec_spec.h"
#include "compression/manifest.h"
#include "server/aggregation/prelude_cache.h"
#include "server/storage/spool.h"

namespace fedpress {

// One update, with its weight in the round.
struct Member {
  const SpooledUpdate* update;
  double weight = 1;  // 0 only if the strategy has passed it over. It then counts only in sums.
  double scale = 1;   // By which its trainable tensors are multiplied.
};

class Cohort {
 public:
  // `members` are in order of name. That is the order of every sum, so neither arrival order nor
  // thread count changes a bit of a result.
  Cohort(std::vector<Member> members, const CodecRegistry& registry,
         const CodecSpec* further_codec = nullptr);

  const std::vector<Member>& members() const { return members_; }
  double total_weight() const { return total_weight_; }

 private:
  friend class Piece;

  std::vector<Member> members_;
  double total_weight_ = 0;
  std::map<CodecId, std::pair<std::shared_ptr<const Codec>, CodecInfo>> codecs_;
  std::shared_ptr<PreludeCache> preludes_ = std::make_shared<PreludeCache>();
};

// One chunk of one tensor, as every member has it: a change for a trainable tensor, and values for
// a buffer. Thread-safe. Its calls fail only if the disk does.
class Piece {
 public:
  // Every piece of the uploaded tensors, in the order in which an update holds them.
  static std::vector<Piece> Split(const Cohort& cohort, std::span<const TensorSlot> tensors);

  const Cohort& cohort() const { return *cohort_; }
  const TensorSlot& slot() const { return *slot_; }
  const TensorType& type() const { return *type_; }  // In master precision.
  Chunk chunk() const { return ChunkAt(*type_, index_); }
  uint64_t position() const { return position_; }  // Among all of an update's chunks.

  // One member's values as `dtype`, not scaled.
  Status Read(const Member& member, DType dtype, MutableBytes values) const;

  // Adds up the members' values times weight and scale. The codec must see them as f32 or f64.
  Status Sum(std::span<double> sum) const;

  // The weighted mean.
  Status Mean(std::span<double> mean) const;

  // result[i] = reduce(every member's element i), which may reorder them. The memory for this is
  // fixed, so the chunks of a large cohort are decoded several times.
  Status ReduceColumns(const std::function<double(std::span<double>)>& reduce,
                       std::span<double> result) const;

 private:
  Piece(const Cohort& cohort, const TensorSlot& slot, std::shared_ptr<const TensorType> type,
        uint32_t index, uint64_t position)
      : cohort_(&cohort),
        slot_(&slot),
        type_(std::move(type)),
        index_(index),
        position_(position) {}

  template <typename Use>
  Status WithPayload(const Member& member, Use use) const;
  Result<Prelude> PreludeOf(const Member& member, const ChunkRecord& record) const;
  Status MeanOfBuffer(std::span<double> mean) const;

  const Cohort* cohort_;
  const TensorSlot* slot_;
  std::shared_ptr<const TensorType> type_;
  uint32_t index_;
  uint64_t position_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AGGREGATION_COHORT_H_
