#ifndef FEDPRESS_SERVER_ACCOUNTING_NORMAL_H_
#define FEDPRESS_SERVER_ACCOUNTING_NORMAL_H_

#include <cmath>
#include <numbers>

namespace fedpress {

// The chance that a standard normal number exceeds `x`.
inline double NormalTail(double x) { return std::erfc(x / std::numbers::sqrt2) / 2; }

inline double NormalDensity(double x) {
  return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ACCOUNTING_NORMAL_H_
