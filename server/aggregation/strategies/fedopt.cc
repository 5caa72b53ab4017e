// FedAdagrad, FedAdam and FedYogi: Algorithm 2 of Reddi et al. 2021, "Adaptive Federated
// Optimization". So there is no bias correction, and v starts at tau squared.

#include <cmath>

#include "server/aggregation/strategies/built_in.h"

namespace fedpress {
namespace {

// `NextV` gives the second moment from the last one and the squared change.
template <typename NextV>
class FedOpt final : public Strategy {
 public:
  FedOpt(TomlReader& table, double default_beta1, NextV next_v)
      : rate_(table.Number("learning_rate", "(0, inf)").value_or(0.01)),
        beta1_(table.Number("beta1", "[0, 1)").value_or(default_beta1)),
        tau_(table.Number("tau", "[1e-15, 1e15]").value_or(1e-3)),
        next_v_(next_v) {}

  std::vector<StateArray> StateArrays() const override { return {{"m"}, {"v", tau_ * tau_}}; }

  void Step(const Piece& /*piece*/, std::span<double> change, State state) const override {
    const std::span<double> m = state[0];
    const std::span<double> v = state[1];
    for (size_t i = 0; i < change.size(); ++i) {
      m[i] = beta1_ * m[i] + (1 - beta1_) * change[i];
      v[i] = next_v_(v[i], change[i] * change[i]);
      change[i] = rate_ * m[i] / (std::sqrt(v[i]) + tau_);
    }
  }

 private:
  double rate_;
  double beta1_;
  double tau_;
  NextV next_v_;
};

template <typename NextV>
std::unique_ptr<Strategy> Make(TomlReader& table, double default_beta1, NextV next_v) {
  return std::make_unique<FedOpt<NextV>>(table, default_beta1, next_v);
}

double ReadBeta2(TomlReader& table) { return table.Number("beta2", "[0, 1)").value_or(0.99); }

}  // namespace

std::unique_ptr<Strategy> MakeFedAdagrad(TomlReader& table, const Path& /*folder*/) {
  return Make(table, 0, [](double v, double square) { return v + square; });
}

std::unique_ptr<Strategy> MakeFedAdam(TomlReader& table, const Path& /*folder*/) {
  return Make(table, 0.9, [beta2 = ReadBeta2(table)](double v, double square) {
    return beta2 * v + (1 - beta2) * square;
  });
}

std::unique_ptr<Strategy> MakeFedYogi(TomlReader& table, const Path& /*folder*/) {
  return Make(table, 0.9, [beta2 = ReadBeta2(table)](double v, double square) {
    return v == square ? v : v - std::copysign((1 - beta2) * square, v - square);
  });
}

}  // namespace fedpress
