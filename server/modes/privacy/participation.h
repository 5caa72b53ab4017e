#ifndef FEDPRESS_SERVER_MODES_PRIVACY_PARTICIPATION_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_PARTICIPATION_H_

#include <cstdint>
#include <string>
#include <unordered_map>

#include "server/config/privacy_config.h"
#include "server/storage/snapshot.h"

namespace fedpress {

// How many rounds of differential privacy each client has been in.
class Participation {
 public:
  // From the history, and all that rollbacks have replaced.
  static Result<Participation> Count(const PrivacyConfig& config, const Snapshot& snapshot);

  // A secretly sampled round costs everyone. Any other costs only those who are in it.
  PrivacySpent Charge(const PrivacyConfig& config, const PrivacySpent& before,
                      const RoundRecord& record) const;

  // Once the round is committed.
  void Add(const PrivacyConfig& config, const RoundRecord& record);

 private:
  std::unordered_map<std::string, uint32_t> rounds_;
  uint32_t unknown_rounds_ = 0;  // Their records are lost, so every client may have been in them.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_PARTICIPATION_H_
