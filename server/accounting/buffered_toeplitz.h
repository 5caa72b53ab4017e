// The correlation of DP-FTRL's noise (McMahan, Xu and Zhang 2024).

#ifndef FEDPRESS_SERVER_ACCOUNTING_BUFFERED_TOEPLITZ_H_
#define FEDPRESS_SERVER_ACCOUNTING_BUFFERED_TOEPLITZ_H_

#include <cstdint>
#include <vector>

#include "server/accounting/limits.h"

namespace fedpress {

// The lower-triangular matrix C with ones on its diagonal, and sum(scale * decay^(i - 1)) at i
// places below it. Rounds get the noise C^-1 z for independent z, so that later noise takes back
// much of the earlier. That is as private as releasing C x + z for the rounds' sums x.
//
// Without buffers it is the identity, and the noise is independent.
struct BufferedToeplitz {
  struct Buffer {
    double decay = 0;
    double scale = 0;
  };

  static constexpr size_t kMostBuffers = 4;
  static constexpr uint32_t kMostRounds = 100'000;  // The search takes seconds for so many.

  // Leaves the least noise in the model after `rounds`, at a given epsilon. Each buffer holds a
  // number for each of the model's, so one is added only if it gains a hundredth.
  static BufferedToeplitz Optimize(uint32_t rounds, const ParticipationLimits& limits);

  // Whether the coefficients are positive and do not grow, which Sensitivity relies on.
  bool IsDecaying() const;

  // The most by which one client's updates of norm 1 can move C x. It is no more if the buffers are
  // emptied on the way, since that only takes entries out of C.
  double Sensitivity(uint32_t rounds, const ParticipationLimits& limits) const;

  // The deviation of all these rounds' noise together, if z has a deviation of 1.
  double TotalDeviation(uint32_t rounds) const;

  std::vector<Buffer> buffers;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ACCOUNTING_BUFFERED_TOEPLITZ_H_
