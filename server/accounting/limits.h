#ifndef FEDPRESS_SERVER_ACCOUNTING_LIMITS_H_
#define FEDPRESS_SERVER_ACCOUNTING_LIMITS_H_

#include <algorithm>
#include <cstdint>
#include <optional>

namespace fedpress {

// How often a client may have an update in a round. Rounds that a rollback has replaced count too.
struct ParticipationLimits {
  bool IsOn() const { return max_rounds || min_separation > 1; }

  // The most that one client can be in, of so many rounds in a row.
  uint32_t MostOf(uint32_t rounds) const {
    return std::min(max_rounds.value_or(UINT32_MAX),
                    (rounds + min_separation - 1) / min_separation);
  }

  std::optional<uint32_t> max_rounds;
  uint32_t min_separation = 1;  // After round r, a client's next is r plus this at the earliest.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ACCOUNTING_LIMITS_H_
