#ifndef FEDPRESS_SERVER_MODES_PRIVACY_SECRET_DRAW_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_SECRET_DRAW_H_

#include <cstdint>
#include <string>

#include "server/storage/records.h"

namespace fedpress {

// Poisson sampling by the job's secret key: each client is drawn for each round on its own, with
// the same chance. The server can look ahead, so that only those who are drawn need check in.
class SecretDraw {
 public:
  SecretDraw(const std::string& token_key, double rate);

  // Rounds are numbered here as the privacy account counts them. So a rollback repeats no number,
  // and leaves the draws to come as they were. Restoring a backup does repeat them.
  static uint32_t NumberAfter(const Commit& head) {
    return head.privacy.value_or(PrivacySpent()).rounds_charged + 1;
  }

  bool IsDrawn(const std::string& client, uint32_t round) const {
    return FirstFrom(client, round, round) == round;
  }
  // The first round after `round` for which the client is drawn, or a number beyond all rounds.
  uint64_t Next(const std::string& client, uint32_t round) const {
    return FirstFrom(client, uint64_t{round} + 1, UINT32_MAX);
  }

  // The draw of releases that could not look ahead, which went by the round's version.
  static bool IsDrawnByVersion(const std::string& token_key, double rate, uint64_t version,
                               const std::string& client);

 private:
  uint64_t FirstFrom(const std::string& client, uint64_t first, uint64_t last) const;

  std::string key_;
  double rate_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_SECRET_DRAW_H_
