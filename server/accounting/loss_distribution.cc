// One round's loss is put on a grid so that the result can only be worse (Doroshenko et al. 2022),
// and the rounds are added up by a Fourier transform (Koskela, Jalko and Honkela 2020). Whatever
// the grid or the arithmetic may lose is taken off delta.

#include "server/accounting/loss_distribution.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <utility>
#include <vector>

#include <unsupported/Eigen/FFT>

#include "server/accounting/normal.h"

namespace fedpress {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
constexpr int kPoints = 1 << 16;

// The chance that the loss exceeds some value: in the world that the loss speaks for, and in the
// other.
struct Chances {
  double own;
  double other;
};

// One round's output is N(0, s^2) without the client. With it, the mean is 1 by a chance of q.
struct SampledGaussian {
  // The output that is e^loss times as likely with the client as without.
  double OutputAt(double loss) const {
    const double excess = std::expm1(loss) / q;
    return excess > -1 ? s * s * std::log1p(excess) + 0.5 : -kUnbounded;
  }

  Chances Above(double loss) const {
    const double side = speaks_for_presence ? 1 : -1;
    const double output = OutputAt(side * loss);
    const double without = NormalTail(side * output / s);
    const double with = (1 - q) * without + q * NormalTail(side * (output - 1) / s);
    return speaks_for_presence ? Chances{with, without} : Chances{without, with};
  }

  double q;
  double s;
  bool speaks_for_presence;
};

// The chances of evenly spaced losses. They lie on a circle, as the transform wants them: point i
// is at place i modulo kPoints.
class LossGrid {
 public:
  static constexpr int kLowest = -kPoints / 2;
  static constexpr int kHighest = kPoints / 2 - 1;

  // The chance between two points goes to both, so that it stays the same in either world.
  LossGrid(const SampledGaussian& round, double largest_loss) : step_(largest_loss / kHighest) {
    Chances above = round.Above(LossAt(kLowest));
    At(kLowest) = 1 - above.own;
    for (int point = kLowest; point < kHighest; ++point) {
      const Chances from = std::exchange(above, round.Above(LossAt(point + 1)));
      const double own = std::max(0.0, from.own - above.own);
      const double other = from.other - above.other;
      const double upper =
          std::clamp((other * std::exp(LossAt(point)) - own) / std::expm1(-step_), 0.0, own);
      At(point) += own - upper;
      At(point + 1) += upper;
    }
    lost_ = above.own;
  }

  // A total below the grid comes round at its top, which does no harm. One above it would pass for
  // a small loss, so its chance is bounded by the moment of this exponent.
  void Repeat(double times, double exponent) {
    double moment = 0;
    for (int point = kLowest; point <= kHighest; ++point) {
      if (At(point) > 0) moment += std::exp(std::log(At(point)) + exponent * LossAt(point));
    }
    const double comes_round = std::exp(times * std::log(moment) - exponent * LossAt(kHighest));
    // The power multiplies the transform's relative error, of a few units in the last place.
    const double rounding = 1e-14 * (times + 100);
    lost_ = times * lost_ + comes_round + rounding;

    Eigen::FFT<double> transform;
    transform.SetFlag(Eigen::FFT<double>::HalfSpectrum);
    std::vector<std::complex<double>> spectrum;
    transform.fwd(spectrum, chances_);
    for (std::complex<double>& value : spectrum)
      value = std::polar(std::pow(std::abs(value), times), std::arg(value) * times);
    transform.inv(chances_, spectrum);
  }

  // Delta is the most by which own - e^epsilon * other can exceed 0, for the losses above a point.
  double Epsilon(double delta) {
    if (!(lost_ < delta)) return kUnbounded;
    Chances above{lost_, 0};
    for (int point = kHighest; point >= 0; --point) {
      if (above.own - std::exp(LossAt(point)) * above.other > delta)
        return above.other > 0 ? std::log((above.own - delta) / above.other) : kUnbounded;
      above.own += At(point);
      above.other += At(point) * std::exp(-LossAt(point));
    }
    return 0;
  }

 private:
  double LossAt(int point) const { return point * step_; }
  double& At(int point) { return chances_[(point + kPoints) % kPoints]; }

  const double step_;
  std::vector<double> chances_ = std::vector<double>(kPoints);
  double lost_ = 0;  // The chance of losses that count as infinite.
};

}  // namespace

double EpsilonByLossDistribution(double sampling_rate, double noise_multiplier, uint64_t rounds,
                                 double delta, const RenyiBound& renyi) {
  constexpr double kLargestLoss = 500;  // Whose exponential a double still holds.
  const RenyiBound::Tail tail = renyi.TailOf(delta * 1e-4);
  if (tail.threshold > kLargestLoss) return kUnbounded;
  double epsilon = 0;
  for (const bool speaks_for_presence : {true, false}) {
    LossGrid losses({sampling_rate, noise_multiplier, speaks_for_presence}, tail.threshold);
    losses.Repeat(static_cast<double>(rounds), tail.exponent);
    epsilon = std::max(epsilon, losses.Epsilon(delta));
  }
  return epsilon;
}

}  // namespace fedpress
