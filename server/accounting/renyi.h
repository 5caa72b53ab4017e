#ifndef FEDPRESS_SERVER_ACCOUNTING_RENYI_H_
#define FEDPRESS_SERVER_ACCOUNTING_RENYI_H_

#include <cstdint>
#include <utility>
#include <vector>

namespace fedpress {

// Renyi differential privacy of rounds of the Gaussian mechanism on a Poisson sample (Mironov,
// Talwar and Zhang 2019). It is looser than the distribution of the privacy loss, but holds at any
// delta, and says where that distribution lies.
class RenyiBound {
 public:
  // The loss exceeds `threshold` with no more than the chance that was asked for, as its moment of
  // this exponent shows.
  struct Tail {
    double threshold;
    double exponent;
  };

  RenyiBound(double sampling_rate, double noise_multiplier, uint64_t rounds);

  double Epsilon(double delta) const;  // As in Canonne, Kamath and Steinke 2020.
  Tail TailOf(double chance) const;

 private:
  std::vector<std::pair<double, double>> divergence_by_order_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ACCOUNTING_RENYI_H_
