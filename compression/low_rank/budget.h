// Encoding several tensors in `lowrank` within one budget.

#ifndef FEDPRESS_COMPRESSION_LOW_RANK_BUDGET_H_
#define FEDPRESS_COMPRESSION_LOW_RANK_BUDGET_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compression/low_rank/tensor_plan.h"
#include "core/tensor_type.h"

namespace fedpress::low_rank {

inline constexpr uint64_t kLeastBudgetBytes = 256;  // Less would go on headers, and carry nothing.

// One tensor of a message. It is not empty.
struct Source {
  std::string_view name;  // For failures, if not empty.
  TensorType type;        // In f32 or f64.
  uint64_t seed = 0;

  // Gives the values, in `memory` if they are nowhere else. It is called a few times, so that no
  // thread needs more than one tensor in memory.
  std::function<Result<ByteView>(Buffer& memory)> read;
};

// Calls body(0) to body(count - 1), on any threads, until one fails.
using ForEach = std::function<Status(size_t count, const std::function<Status(size_t)>& body)>;
Status InOrder(size_t count, const std::function<Status(size_t)>& body);

// The payloads take at most `bits` for each value of all tensors together, and as a rule nearly
// that; but never fewer than 5 bytes for each chunk.
Result<std::vector<CodedTensor>> EncodeWithinBudget(std::span<const Source> tensors, double bits,
                                                    const ForEach& for_each = InOrder);

struct CodedMessage {
  std::map<uint32_t, std::vector<std::string>>
      payloads;  // Of each chunk, by the tensor's position.

  double squared_norm = 0;
  double squared_error = 0;

  // Of the squared norm: what the error is not. All of nothing gets through.
  double sent_share() const {
    return squared_norm > 0 ? std::max(0.0, 1 - squared_error / squared_norm) : 1;
  }
};

// A message's tensors, of which those with the same bits share a budget.
class Budgets {
 public:
  void Add(uint32_t position, double bits, Source tensor) {
    groups_[bits].positions.push_back(position);
    groups_[bits].tensors.push_back(std::move(tensor));
  }

  Result<CodedMessage> Encode(const ForEach& for_each = InOrder) const;

 private:
  struct Group {
    std::vector<uint32_t> positions;
    std::vector<Source> tensors;
  };

  std::map<double, Group> groups_;
};

}  // namespace fedpress::low_rank

#endif  // FEDPRESS_COMPRESSION_LOW_RANK_BUDGET_H_
