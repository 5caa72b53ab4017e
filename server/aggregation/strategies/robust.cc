// The median and the trimmed mean of each coordinate (Yin et al. 2018).

#include <algorithm>

#include "core/errors.h"
#include "server/aggregation/strategies/built_in.h"

namespace fedpress {
namespace {

// Drops that many of the lowest values and of the highest, and averages the rest.
double MeanOfMiddle(std::span<double> values, size_t dropped) {
  std::ranges::sort(values);
  const std::span<double> middle = values.subspan(dropped, values.size() - 2 * dropped);
  double mean = 0;
  for (const double value : middle) mean += value / static_cast<double>(middle.size());
  return std::clamp(mean, middle.front(), middle.back());
}

// The share may be 0.29, of which a hundred are 28.999...
size_t ShareOf(size_t count, double share) {
  return std::min(static_cast<size_t>(share * static_cast<double>(count) + 1e-9), (count - 1) / 2);
}

class TrimmedMean final : public Strategy {
 public:
  explicit TrimmedMean(double trim)
      : Strategy({.needs_every_update = true, .is_robust = true}), trim_(trim) {}

  Status CheckCohort(size_t updates) const override {
    if (ShareOf(updates, trim_) > 0) return {};
    return FailedPrecondition("it would drop none, and be a plain mean");
  }

  Status Combine(const Piece& piece, std::span<double> combined) const override {
    const size_t dropped = ShareOf(piece.cohort().members().size(), trim_);
    if (dropped == 0) {
      return FailedPrecondition("only {} updates have examples, of which the rule would drop none",
                                piece.cohort().members().size());
    }
    return piece.ReduceColumns(
        [dropped](std::span<double> values) { return MeanOfMiddle(values, dropped); }, combined);
  }

 private:
  double trim_;
};

}  // namespace

double MedianOf(std::span<double> values) { return MeanOfMiddle(values, (values.size() - 1) / 2); }

std::unique_ptr<Strategy> MakeMedian(TomlReader& /*table*/, const Path& /*folder*/) {
  return std::make_unique<TrimmedMean>(0.5);
}

std::unique_ptr<Strategy> MakeTrimmedMean(TomlReader& table, const Path& /*folder*/) {
  return std::make_unique<TrimmedMean>(table.Number("trim", "(0, 0.5)").value_or(0.2));
}

}  // namespace fedpress
