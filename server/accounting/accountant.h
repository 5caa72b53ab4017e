// From noise to epsilon. Each result errs high, and never low.

#ifndef FEDPRESS_SERVER_ACCOUNTING_ACCOUNTANT_H_
#define FEDPRESS_SERVER_ACCOUNTING_ACCOUNTANT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace fedpress {

// For Gaussian noise, where a client can move all that is released by `shift` deviations. The
// shifts of rounds add up by their squares. It is exact (Balle and Wang 2018).
double GaussianEpsilon(double shift, double delta);

// For rounds that each draw the client with this chance, in secret.
double SampledEpsilon(double sampling_rate, double noise_multiplier, uint64_t rounds, double delta);

// The least noise multiplier, to a thousandth of itself, whose `epsilon_of` is within `epsilon`.
// Nothing if no amount would do.
std::optional<double> LeastNoise(const std::function<double(double)>& epsilon_of, double epsilon);

// To four digits, for people.
std::string RoundedUp(double epsilon);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ACCOUNTING_ACCOUNTANT_H_
