// compression.budget_bits, turned into codecs.

#ifndef FEDPRESS_SERVER_CONFIG_BUDGET_H_
#define FEDPRESS_SERVER_CONFIG_BUDGET_H_

#include <cstdint>
#include <vector>

#include "compression/codec_spec.h"
#include "compression/manifest.h"

namespace fedpress {

// The budget of an upload or a patch. It covers whole chunk records, and so also their framing and
// the tensors that must travel lossless; but those may take only half of it.
class MessageBudget {
 public:
  explicit MessageBudget(double bits) : bits_(bits) {}

  void AddCoded(const TensorSlot& slot);
  void AddLossless(const TensorSlot& slot);

  // By how many bytes a message may exceed the budget.
  double Excess() const;

  // `lowrank`, with what is left for its payloads.
  CodecSpec Spec(const CodecRegistry& registry) const;

  // The best codec of version 0.1 that stays within the same bytes.
  CodecSpec ReleasedSpec(const CodecRegistry& registry) const;

 private:
  double total_bytes() const { return bits_ * all_values_ / 8; }
  double PayloadBytes() const;

  double bits_;
  double all_values_ = 0;
  double coded_values_ = 0;
  double fixed_bytes_ = 0;
  std::vector<uint64_t> coded_sizes_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_BUDGET_H_
