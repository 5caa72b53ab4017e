// Server momentum (Hsu, Qi and Brown 2019), without Nesterov's correction.

#include "server/aggregation/strategies/built_in.h"

namespace fedpress {
namespace {

class FedAvgM final : public Strategy {
 public:
  explicit FedAvgM(TomlReader& table)
      : rate_(table.Number("learning_rate", "(0, inf)").value_or(1)),
        momentum_(table.Number("momentum", "[0, 1)").value_or(0.9)) {}

  std::vector<StateArray> StateArrays() const override { return {{"velocity"}}; }

  void Step(const Piece& /*piece*/, std::span<double> change, State state) const override {
    const std::span<double> velocity = state[0];
    for (size_t i = 0; i < change.size(); ++i) {
      velocity[i] = momentum_ * velocity[i] + change[i];
      change[i] = rate_ * velocity[i];
    }
  }

 private:
  double rate_;
  double momentum_;
};

}  // namespace

std::unique_ptr<Strategy> MakeFedAvgM(TomlReader& table, const Path& /*folder*/) {
  return std::make_unique<FedAvgM>(table);
}

}  // namespace fedpress
