#ifndef FEDPRESS_SERVER_TELEMETRY_ROUND_LOG_H_
#define FEDPRESS_SERVER_TELEMETRY_ROUND_LOG_H_

#include <map>
#include <string>
#include <vector>

#include "server/storage/records.h"
#include "server/telemetry/round_summary.h"

namespace fedpress {

// "round 3/20: 10 clients, 60000 examples, loss 0.512; 1.6 MB up, ..."
std::string DescribeRound(const RoundSummary& round, uint32_t rounds);

// "evaluation of round 3: 10 clients, accuracy 0.85; 6.3 MB down". The round must have one.
std::string DescribeEvaluation(const RoundSummary& round);

// "round 4 is waiting for ..."
std::string DescribeWait(const LiveStatus& status);

// "rollback 1, at ...: from round 7 to round 4"
std::string DescribeRollback(const Rollback& rollback);

// Notices clients whose tasks keep being cancelled, since their data never reaches the model.
class LatenessWatch {
 public:
  static constexpr int kTimesBeforeWarning = 3;

  // Returns the clients that have just been late that many times in a row.
  std::vector<std::string> Note(const RoundRecord& record);

 private:
  struct Streak {
    int times = 0;
    uint32_t last_round = 0;
  };
  std::map<std::string, Streak> streaks_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TELEMETRY_ROUND_LOG_H_
