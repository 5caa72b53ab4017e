#ifndef FEDPRESS_SERVER_TELEMETRY_ROUND_LOG_H_
#define FEDPRESS_SERVER_TELEMETRY_ROUND_LOG_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/storage/records.h"

namespace fedpress {

// A round's record without the lists of clients.
struct RoundSummary {
  struct Evaluated {
    Metrics metrics;
    Metrics client_metrics;
    Metrics server_metrics;
    size_t clients = 0;
    int64_t examples = 0;
    Traffic traffic;
    std::string failure;
    std::string warning;
  };

  static RoundSummary Of(const Commit& commit);

  uint32_t round = 0;
  size_t clients = 0;
  int64_t examples = 0;
  Metrics metrics;
  Traffic traffic;
  double seconds = 0;
  std::string closed_at;
  std::string failure;
  std::optional<Evaluated> evaluation;
  std::optional<SecureSummary> secure;
  std::optional<PrivacySpent> privacy;
  std::optional<double> self_reported_epsilon;
  std::optional<double> sent_share;  // Under a budget: the mean of the updates', and the patch's.
  std::optional<double> patch_sent_share;
  bool is_lost = false;  // Its record is damaged or missing, so only `round` is known.
};

// "round 3/20: 10 clients, 60000 examples, loss 0.512; 1.6 MB up, ..."
std::string DescribeRound(const RoundSummary& round, uint32_t rounds);

// "evaluation of round 3: 10 clients, accuracy 0.85; 6.3 MB down". The round must have one.
std::string DescribeEvaluation(const RoundSummary& round);

// "round 4 is waiting for ..."
std::string DescribeWait(const LiveStatus& status);

// "rollback 1, at ...: from round 7 to round 4"
std::string DescribeRollback(const Rollback& rollback);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TELEMETRY_ROUND_LOG_H_
