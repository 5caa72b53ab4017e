#include "privacy/accountant.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fedpress {
namespace {

double LogOfSum(double log_a, double log_b) {
  return std::max(log_a, log_b) + std::log1p(std::exp(-std::abs(log_a - log_b)));
}

// The divergence is log E[(1 - q + q exp((2x - 1) / 2s^2))^order] / (order - 1), for x from
// N(0, s^2). That integrand is analytic within pi s^2 of the real line, so the trapezoidal rule
// with this step is exact to rounding, at whole and fractional orders alike.
double Divergence(double q, double s, double order) {
  const double unsampled = order / (2 * s * s);
  if (q >= 1 || s < 0.1) return unsampled;  // Below that noise, sampling helps next to nothing.
  const double step = std::min(s, s * s) / 2;
  const auto points = static_cast<int64_t>((order + 24 * s) / step);
  double log_moment = -std::numeric_limits<double>::infinity();
  double log_mass = log_moment;
  for (int64_t i = 0; i <= points; ++i) {
    const double x = static_cast<double>(i) * step - 12 * s;
    const double log_density = -x * x / (2 * s * s);
    log_mass = LogOfSum(log_mass, log_density);
    log_moment = LogOfSum(
        log_moment,
        log_density + order * LogOfSum(std::log1p(-q), std::log(q) + (2 * x - 1) / (2 * s * s)));
  }
  return std::clamp((log_moment - log_mass) / (order - 1), 0.0, unsampled);
}

}  // namespace

Accountant::Accountant(double sampling_rate, double noise_multiplier) {
  const auto add = [&](double order) {
    divergence_by_order_.emplace_back(order, Divergence(sampling_rate, noise_multiplier, order));
  };
  for (int tenths = 11; tenths < 110; ++tenths) add(tenths / 10.0);
  for (int order = 11; order < 64; ++order) add(order);
  for (int order = 128; order <= 1024; order *= 2) add(order);
}

double Accountant::Epsilon(uint64_t rounds, double delta) const {
  if (rounds == 0) return 0;
  double best = std::numeric_limits<double>::infinity();
  for (const auto& [order, divergence] : divergence_by_order_) {
    best = std::min(best, static_cast<double>(rounds) * divergence + std::log1p(-1 / order) -
                              std::log(delta * order) / (order - 1));
  }
  return std::max(0.0, best);
}

std::optional<double> Accountant::Calibrate(double sampling_rate, uint64_t rounds, double epsilon,
                                            double delta) {
  const auto suffices = [&](double noise) {
    return Accountant(sampling_rate, noise).Epsilon(rounds, delta) <= epsilon;
  };
  double low = 1e-3;
  double high = 1e6;
  if (!suffices(high)) return std::nullopt;
  while (high > 1.001 * low) {
    const double middle = std::sqrt(low * high);
    (suffices(middle) ? high : low) = middle;
  }
  return high;
}

}  // namespace fedpress
