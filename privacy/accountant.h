#ifndef FEDPRESS_PRIVACY_ACCOUNTANT_H_
#define FEDPRESS_PRIVACY_ACCOUNTANT_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace fedpress {

// Renyi differential privacy of the Gaussian mechanism on a Poisson sample (Mironov, Talwar and
// Zhang 2019), turned into epsilon as in Canonne, Kamath and Steinke 2020.
class Accountant {
 public:
  // A rate of 1 stands for no sampling.
  Accountant(double sampling_rate, double noise_multiplier);

  double Epsilon(uint64_t rounds, double delta) const;

  // The least noise multiplier, to a thousandth of itself, with which `rounds` stay within
  // `epsilon`. Nothing if no amount would do.
  static std::optional<double> Calibrate(double sampling_rate, uint64_t rounds, double epsilon,
                                         double delta);

 private:
  std::vector<std::pair<double, double>> divergence_by_order_;  // Of one round.
};

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_ACCOUNTANT_H_
