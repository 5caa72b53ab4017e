#ifndef FEDPRESS_SERVER_ACCOUNTING_LOSS_DISTRIBUTION_H_
#define FEDPRESS_SERVER_ACCOUNTING_LOSS_DISTRIBUTION_H_

#include <cstdint>

#include "server/accounting/renyi.h"

namespace fedpress {

// An upper bound on the epsilon of rounds of the Gaussian mechanism on a Poisson sample, from the
// distribution of their privacy loss. `renyi` is of the same rounds. The result is infinite where
// the method does not reach: for a loss in the hundreds, or a delta near the rounding error.
double EpsilonByLossDistribution(double sampling_rate, double noise_multiplier, uint64_t rounds,
                                 double delta, const RenyiBound& renyi);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ACCOUNTING_LOSS_DISTRIBUTION_H_
