#include "server/accounting/renyi.h"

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

RenyiBound::RenyiBound(double sampling_rate, double noise_multiplier, uint64_t rounds) {
  const auto add = [&](double order) {
    divergence_by_order_.emplace_back(
        order, static_cast<double>(rounds) * Divergence(sampling_rate, noise_multiplier, order));
  };
  for (int tenths = 11; tenths < 110; ++tenths) add(tenths / 10.0);
  for (int order = 11; order < 64; ++order) add(order);
  for (int order = 128; order <= 1024; order *= 2) add(order);
}

double RenyiBound::Epsilon(double delta) const {
  double best = std::numeric_limits<double>::infinity();
  for (const auto& [order, divergence] : divergence_by_order_) {
    best =
        std::min(best, divergence + std::log1p(-1 / order) - std::log(delta * order) / (order - 1));
  }
  return std::max(0.0, best);
}

RenyiBound::Tail RenyiBound::TailOf(double chance) const {
  Tail best{std::numeric_limits<double>::infinity(), 0};
  for (const auto& [order, divergence] : divergence_by_order_) {
    const double threshold = divergence - std::log(chance) / (order - 1);
    if (threshold < best.threshold) best = {threshold, order - 1};
  }
  return best;
}

}  // namespace fedpress
