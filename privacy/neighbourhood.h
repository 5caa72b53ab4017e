// Who masks with whom, and how many must stay. Both sides work these out from the size of the
// cohort, so a server has no say in them.

#ifndef FEDPRESS_PRIVACY_NEIGHBOURHOOD_H_
#define FEDPRESS_PRIVACY_NEIGHBOURHOOD_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace fedpress {

inline constexpr uint32_t kLargestSecureCohort = 16384;

// No sum of fewer updates is unmasked, so a third of the cohort may drop out.
constexpr uint32_t FewestInSum(uint32_t cohort) { return cohort - cohort / 3; }

// Up to 113 clients, all are neighbours (Bonawitz et al. 2017). Beyond that they stand in a circle
// in random order, and each has the nearest as neighbours (the Harary graph of Bell et al. 2020).
class Neighbourhood {
 public:
  explicit Neighbourhood(uint32_t cohort)
      : cohort_(cohort), reach_(8 * static_cast<uint32_t>(std::bit_width(cohort))) {}

  // Those who hold shares of this client's secrets, itself included, in order.
  std::vector<uint32_t> Of(uint32_t position) const {
    std::vector<uint32_t> holders;
    const uint32_t count = std::min(cohort_, 2 * reach_ + 1);
    holders.reserve(count);
    for (uint32_t i = 0; i < count; ++i)
      holders.push_back((position + cohort_ - count / 2 + i) % cohort_);
    std::ranges::sort(holders);
    return holders;
  }

  // The shares that give a secret. They are more than half, so that no two groups of holders can
  // each be asked for another of a client's secrets.
  uint32_t threshold() const {
    return cohort_ <= 2 * reach_ + 1 ? FewestInSum(cohort_) : reach_ + 1;
  }

 private:
  uint32_t cohort_;
  uint32_t reach_;
};

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_NEIGHBOURHOOD_H_
