#include "compression/low_rank/budget.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/errors.h"
#include "core/numeric.h"
#include "core/text.h"

namespace fedpress::low_rank {
namespace {

// Steps are searched by their numbers, which are in the same order, and nearly their logarithms.
uint32_t NumberOf(float step) { return std::bit_cast<uint32_t>(step) / kStepResolution; }
float StepAt(uint32_t number) { return std::bit_cast<float>(number * kStepResolution); }

// Looks for the finest step at which a message fits. Encoding it all is slow, so estimates propose
// each step, and each encoding corrects them.
class StepSearch {
 public:
  StepSearch(std::span<const Source> tensors, const ForEach& for_each, double budget)
      : tensors_(tensors), for_each_(for_each), budget_(budget), plans_(tensors.size()) {}

  Status Plan(double bits) {
    RETURN_IF_ERROR(ForEachTensor([&](size_t i, std::span<const float> values) -> Status {
      const MatrixShape shape = MatrixShape::Of(tensors_[i].type.shape());
      ASSIGN_OR_RETURN(plans_[i], TensorPlan::Of(values, shape, bits, tensors_[i].seed));
      return {};
    }));
    double coarsest = kFinestStep;
    for (const TensorPlan& plan : plans_) coarsest = std::max(coarsest, plan.coarsest_step());
    fits_ = NumberOf(static_cast<float>(std::min<double>(coarsest, kCoarsestStep)));

    const float step = StepAt(Propose(budget_));
    return ForEachTensor([&](size_t i, std::span<const float> values) {
      while (plans_[i].WantsMore(step)) plans_[i].FindMore(values);
      return Status();
    });
  }

  Result<std::vector<CodedTensor>> Run() {
    constexpr int kPassesToFill = 4;  // After which most of the budget will do.
    constexpr int kPassesBeforeBisecting = 6;
    std::vector<CodedTensor> best;
    double best_bytes = 0;
    double correction = 1;
    for (int pass = 1; fits_ - too_fine_ > 1; ++pass) {
      const uint32_t number = pass > kPassesBeforeBisecting && pass % 2 == 0
                                  ? (too_fine_ + fits_) / 2
                                  : std::min(Propose(0.985 * budget_ / correction), fits_ - 1);
      ASSIGN_OR_RETURN(std::vector<CodedTensor> coded, Encode(number));
      double bytes = 0;
      for (const CodedTensor& tensor : coded) bytes += static_cast<double>(tensor.bytes);
      correction = bytes / EstimateBytes(number);
      (bytes <= budget_ ? fits_ : too_fine_) = number;
      if (bytes <= budget_) {
        best = std::move(coded);
        best_bytes = bytes;
      }
      if (best_bytes >= (pass < kPassesToFill ? 0.96 : 0.85) * budget_) break;
    }
    return best.empty() ? Encode(fits_) : std::move(best);
  }

 private:
  Status ForEachTensor(const std::function<Status(size_t, std::span<const float>)>& visit) const {
    const auto read_and_visit = [&](size_t i) -> Status {
      Buffer memory;
      ASSIGN_OR_RETURN(const ByteView values, tensors_[i].read(memory));
      const DType dtype = tensors_[i].type.dtype();
      if (dtype == DType::kF32) return visit(i, As<float>(values));
      RETURN_IF_ERROR(CheckFinite(dtype, values, DType::kF32));
      Buffer floats(values.size() / SizeOf(dtype) * sizeof(float));
      Convert(dtype, values, DType::kF32, floats.bytes());
      return visit(i, As<float>(floats.bytes()));
    };
    return for_each_(tensors_.size(), [&](size_t i) {
      const std::string_view name = tensors_[i].name;
      const Status visited = read_and_visit(i);
      return visited.ok() || name.empty() ? visited : Within(visited, "tensor {}", Quoted(name));
    });
  }

  double EstimateBytes(uint32_t number) const {
    double bytes = 0;
    for (const TensorPlan& plan : plans_) bytes += plan.EstimateBytes(StepAt(number));
    return bytes;
  }

  // The finest step, of those not yet ruled out, whose estimate is within `bytes`.
  uint32_t Propose(double bytes) const {
    uint32_t low = too_fine_;
    uint32_t high = fits_;
    while (high - low > 1) {
      const uint32_t middle = (low + high) / 2;
      (EstimateBytes(middle) <= bytes ? high : low) = middle;
    }
    return high;
  }

  Result<std::vector<CodedTensor>> Encode(uint32_t number) const {
    std::vector<CodedTensor> coded(plans_.size());
    RETURN_IF_ERROR(ForEachTensor([&](size_t i, std::span<const float> values) {
      coded[i] = plans_[i].Encode(values, StepAt(number));
      return Status();
    }));
    return coded;
  }

  std::span<const Source> tensors_;
  const ForEach& for_each_;
  double budget_;
  std::vector<TensorPlan> plans_;
  uint32_t too_fine_ = NumberOf(kFinestStep) - 1;
  uint32_t fits_ = 0;
};

}  // namespace

Status InOrder(size_t count, const std::function<Status(size_t)>& body) {
  for (size_t i = 0; i < count; ++i) RETURN_IF_ERROR(body(i));
  return {};
}

Result<std::vector<CodedTensor>> EncodeWithinBudget(std::span<const Source> tensors, double bits,
                                                    const ForEach& for_each) {
  double elements = 0;
  for (const Source& tensor : tensors) elements += static_cast<double>(tensor.type.elements());
  const double budget = std::max<double>(bits * elements / 8, kLeastBudgetBytes);
  StepSearch search(tensors, for_each, budget);
  RETURN_IF_ERROR(search.Plan(8 * budget / std::max(elements, 1.0)));
  return search.Run();
}

Result<CodedMessage> Budgets::Encode(const ForEach& for_each) const {
  CodedMessage message;
  for (const auto& [bits, group] : groups_) {
    ASSIGN_OR_RETURN(std::vector<CodedTensor> coded,
                     EncodeWithinBudget(group.tensors, bits, for_each));
    for (size_t i = 0; i < coded.size(); ++i) {
      message.squared_error += coded[i].squared_error;
      message.squared_norm += coded[i].squared_norm;
      message.payloads[group.positions[i]] = std::move(coded[i].payloads);
    }
  }
  return message;
}

}  // namespace fedpress::low_rank
