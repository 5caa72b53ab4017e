// A job's privacy in words, for its log, `fedpress privacy` and its exports.

#ifndef FEDPRESS_SERVER_MODES_PRIVACY_STATEMENT_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_STATEMENT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/config/job_config.h"
#include "server/storage/records.h"

namespace fedpress {

// What an epsilon of this job means. It follows from the settings that may not change.
struct Guarantee {
  static Guarantee Of(const PrivacyConfig& config, const PrivacySpent& account);

  // By the names that they have in JSON and in an export's metadata.
  std::vector<std::pair<const char*, std::string>> Rows() const {
    return {{"unit", unit},           {"against", against}, {"not_against", not_against},
            {"mechanism", mechanism}, {"assumes", assumes}, {"outside", outside}};
  }

  std::string unit;
  std::string against;
  std::string not_against;
  std::string mechanism;
  std::string assumes;
  std::string outside;
};

// What is still to come for a job that has committed `round`, if it runs as its file says.
struct Forecast {
  static Forecast Of(const JobConfig& config, const PrivacySpent& account, uint32_t round);

  uint32_t last_round = 0;                   // Before job.rounds if the budget may end it there.
  PrivacySpent account;                      // After that round, at worst.
  std::optional<double> epsilon_if_watched;  // With sampling: against one who sees who is drawn.
};

// What secure aggregation hides and shows, and what would undo it. Empty without it.
std::vector<std::string> DescribeSecureAggregation(const JobConfig& config);

// For the start-up log: what holds, and what is outside it.
std::vector<std::string> DescribePrivacy(const JobConfig& config,
                                         const std::vector<TensorSlot>& tensors,
                                         const std::optional<PrivacySpent>& account,
                                         uint32_t round);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_STATEMENT_H_
