#include "server/accounting/accountant.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "server/accounting/loss_distribution.h"
#include "server/accounting/normal.h"
#include "server/accounting/renyi.h"

namespace fedpress {
namespace {

constexpr double kRoundingMargin = 1 + 1e-7;

// NormalTail over NormalDensity. Where those would vanish, it is a series that errs low.
double MillsRatio(double x) {
  if (x < 30) return NormalTail(x) / NormalDensity(x);
  const double u = 1 / (x * x);
  return (1 - u * (1 - 3 * u * (1 - 5 * u))) / x;
}

}  // namespace

// The loss is normal, with the mean shift^2 / 2. The search is for epsilon in deviations above that
// mean, so that no exponential overflows.
double GaussianEpsilon(double shift, double delta) {
  const auto suffices = [&](double x) {
    return NormalTail(x) - NormalDensity(x) * MillsRatio(x + shift) <= delta;
  };
  double low = -shift / 2;
  double high = 40;
  if (suffices(low)) return 0;
  for (int halvings = 0; halvings < 80; ++halvings) {
    const double middle = (low + high) / 2;
    (suffices(middle) ? high : low) = middle;
  }
  return shift * (high + shift / 2) * kRoundingMargin;
}

// All three are upper bounds, and the first is the tightest wherever it reaches.
double SampledEpsilon(double sampling_rate, double noise_multiplier, uint64_t rounds,
                      double delta) {
  if (rounds == 0) return 0;
  const RenyiBound renyi(sampling_rate, noise_multiplier, rounds);
  return std::min(
      {EpsilonByLossDistribution(sampling_rate, noise_multiplier, rounds, delta, renyi) *
           kRoundingMargin,
       renyi.Epsilon(delta),
       GaussianEpsilon(std::sqrt(static_cast<double>(rounds)) / noise_multiplier, delta)});
}

std::optional<double> LeastNoise(const std::function<double(double)>& epsilon_of, double epsilon) {
  double low = 1e-3;
  double high = 1e6;
  if (epsilon_of(high) > epsilon) return std::nullopt;
  while (high > 1.001 * low) {
    const double middle = std::sqrt(low * high);
    (epsilon_of(middle) <= epsilon ? high : low) = middle;
  }
  return high;
}

std::string RoundedUp(double epsilon) {
  const double unit = std::pow(10, std::floor(std::log10(std::max(epsilon, 1e-12))) - 3);
  return fmt::format("{:.4g}", std::ceil(epsilon / unit * (1 - 1e-12)) * unit);
}

}  // namespace fedpress
