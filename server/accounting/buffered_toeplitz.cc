#include "server/accounting/buffered_toeplitz.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

namespace fedpress {
namespace {

using Point = std::vector<double>;

// Takes a series through C, or through its inverse, one round at a time.
class Filter {
 public:
  explicit Filter(const BufferedToeplitz& matrix)
      : buffers_(matrix.buffers), held_(buffers_.size()) {}

  double Multiply(double value) {
    const double product = value + Past();
    Hold(value);
    return product;
  }

  double Solve(double value) {
    const double solution = value - Past();
    Hold(solution);
    return solution;
  }

 private:
  double Past() const {
    double past = 0;
    for (size_t i = 0; i < held_.size(); ++i) past += buffers_[i].scale * held_[i];
    return past;
  }

  // What has decayed to nothing is dropped, since subnormal numbers are slow.
  void Hold(double value) {
    for (size_t i = 0; i < held_.size(); ++i)
      held_[i] = (std::abs(held_[i]) > 1e-100 ? buffers_[i].decay * held_[i] : 0) + value;
  }

  const std::vector<BufferedToeplitz::Buffer>& buffers_;
  std::vector<double> held_;
};

// Each buffer has two coordinates: the logarithms of its lifetime in rounds, and of its scale.
BufferedToeplitz MatrixAt(const Point& point) {
  BufferedToeplitz matrix;
  for (size_t i = 0; i < point.size(); i += 2)
    matrix.buffers.push_back({std::exp(-std::exp(-point[i])), std::exp(point[i + 1])});
  return matrix;
}

// Lifetimes spread evenly on a logarithmic scale, and coefficients that fall off as a square root.
Point StartingPoint(size_t buffers, uint32_t horizon) {
  Point point;
  for (size_t i = 0; i < buffers; ++i) {
    const double log_lifetime =
        std::log(horizon + 1.0) * (static_cast<double>(i) + 0.5) / static_cast<double>(buffers);
    point.insert(point.end(), {log_lifetime, std::log(0.2) - log_lifetime / 2});
  }
  return point;
}

// The pattern search of Hooke and Jeeves. It moves `point` downhill, and returns its loss.
double Descend(const std::function<double(const Point&)>& loss_at, Point& point) {
  const auto explore = [&](Point& from, double step) {
    double loss = loss_at(from);
    for (double& coordinate : from) {
      for (const double move : {step, -step}) {
        const double before = std::exchange(coordinate, coordinate + move);
        const double tried = loss_at(from);
        tried < loss ? loss = tried : coordinate = before;
      }
    }
    return loss;
  };
  double best = loss_at(point);
  Point next = point;
  for (double step = 0.5; step > 0.005;) {
    const bool has_leapt = next != point;
    if (const double loss = explore(next, step); loss < best * (1 - 1e-5)) {
      best = loss;
      const Point last = std::exchange(point, next);
      for (size_t i = 0; i < point.size(); ++i) next[i] += point[i] - last[i];
    } else {
      next = point;
      if (!has_leapt) step /= 2;
    }
  }
  return best;
}

}  // namespace

BufferedToeplitz BufferedToeplitz::Optimize(uint32_t rounds, const ParticipationLimits& limits) {
  const auto loss_at = [&](const Point& point) {
    const BufferedToeplitz matrix = MatrixAt(point);
    return matrix.IsDecaying() ? matrix.Sensitivity(rounds, limits) * matrix.TotalDeviation(rounds)
                               : std::numeric_limits<double>::infinity();
  };
  Point best;
  double least = loss_at(best);
  for (size_t count = 1; count <= kMostBuffers; ++count) {
    Point point = StartingPoint(count, rounds);
    const double loss = Descend(loss_at, point);
    if (loss > 0.99 * least) break;
    best = point;
    least = loss;
  }
  return MatrixAt(best);
}

bool BufferedToeplitz::IsDecaying() const {
  double total = 0;
  for (const auto& [decay, scale] : buffers) {
    if (!(decay >= 0 && decay <= 1 && scale >= 0)) return false;
    total += scale;
  }
  return total <= 1;
}

// The worst client takes part as early and as often as it may, by the paper's Theorem 2.
double BufferedToeplitz::Sensitivity(uint32_t rounds, const ParticipationLimits& limits) const {
  Filter filter(*this);
  uint32_t turns_left = limits.MostOf(rounds);
  double squares = 0;
  for (uint32_t round = 0; round < rounds; ++round) {
    const bool takes_part = turns_left > 0 && round % limits.min_separation == 0;
    turns_left -= takes_part ? 1 : 0;
    squares += std::pow(filter.Multiply(takes_part ? 1 : 0), 2);
  }
  return std::sqrt(squares);
}

// What is left of one z after each round is the response of C^-1 to a series of ones.
double BufferedToeplitz::TotalDeviation(uint32_t rounds) const {
  Filter filter(*this);
  double squares = 0;
  for (uint32_t round = 0; round < rounds; ++round) squares += std::pow(filter.Solve(1), 2);
  return std::sqrt(squares);
}

}  // namespace fedpress
