// The combined change of a round under secure aggregation, differential privacy, or both.

#ifndef FEDPRESS_SERVER_MODES_PRIVACY_PRIVATE_SUM_H_
#define FEDPRESS_SERVER_MODES_PRIVACY_PRIVATE_SUM_H_

#include <optional>
#include <vector>

#include "server/aggregation/fold.h"
#include "server/config/job_config.h"
#include "server/modes/privacy/central_noise.h"
#include "server/modes/privacy/secure_exchange.h"
#include "server/storage/store.h"

namespace fedpress {

// Folds `members`, whose updates are those of `secure` if there is one, and completes `record`.
// `account` gets the next clip norm.
Status FoldPrivately(const JobConfig& config, const Store& store, ThreadPool& pool,
                     spdlog::logger& log, std::vector<Member> members, const SecureServer* secure,
                     Reservation& reservation, RoundRecord& record,
                     std::optional<PrivacySpent>& account);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MODES_PRIVACY_PRIVATE_SUM_H_
