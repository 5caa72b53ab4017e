// Normalized averaging (Wang, Liu, Liang, Joshi and Poor 2020). A client that takes more steps
// moves further, so each change is divided by its steps, and the mean is multiplied by the mean of
// those.

#include <cmath>

#include "core/errors.h"
#include "server/aggregation/strategies/built_in.h"

namespace fedpress {
namespace {

constexpr const char* kStepsMetric = "steps";

class FedNova final : public Strategy {
 public:
  explicit FedNova(TomlReader& table)
      : Strategy({.needs_every_update = true}),
        momentum_(table.Number("client_momentum", "[0, 1)").value_or(0)) {}

  Status CheckUpdate(const Report& report) const override {
    const auto steps = report.metrics.find(kStepsMetric);
    if (report.examples == 0 ||
        (steps != report.metrics.end() && steps->second >= 1 && steps->second <= 1e9))
      return {};
    return InvalidArgument(
        R"(fednova needs the metric "{}": how many the client has taken, from 1 to 1e9)",
        kStepsMetric);
  }

  Status Reweigh(std::span<Member> members, std::span<const Piece> /*pieces*/,
                 ThreadPool& /*pool*/) const override {
    double weight = 0;
    double weighted_gradients = 0;
    for (const Member& member : members) {
      // The update may have been taken under another strategy, before a restart.
      if (const Status usable = CheckUpdate(member.update->participant().report); !usable.ok())
        return FailedPrecondition("{}", usable.message());
      weight += member.weight;
      weighted_gradients += member.weight * GradientsIn(member);
    }
    for (Member& member : members)
      member.scale *= weighted_gradients / weight / GradientsIn(member);
    return {};
  }

 private:
  // The paper's norm of a: with momentum, a gradient counts again in every later step.
  double GradientsIn(const Member& member) const {
    const double steps = member.update->participant().report.metrics.at(kStepsMetric);
    return (steps - momentum_ * (1 - std::pow(momentum_, steps)) / (1 - momentum_)) /
           (1 - momentum_);
  }

  double momentum_;
};

}  // namespace

std::unique_ptr<Strategy> MakeFedNova(TomlReader& table, const Path& /*folder*/) {
  return std::make_unique<FedNova>(table);
}

}  // namespace fedpress
