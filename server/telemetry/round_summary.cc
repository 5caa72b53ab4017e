#include "server/telemetry/round_summary.h"

namespace fedpress {

RoundSummary RoundSummary::Of(const Commit& commit) {
  const RoundRecord& record = commit.record;
  RoundSummary summary{record.round,
                       record.participants.size(),
                       TotalExamples(record.participants),
                       MeanMetrics(record.participants),
                       record.traffic,
                       record.seconds,
                       record.closed_at,
                       record.failure};
  if (const std::optional<Evaluation>& evaluation = record.evaluation) {
    summary.evaluation = {evaluation->AllMetrics(),
                          MeanMetrics(evaluation->participants),
                          evaluation->server_metrics,
                          evaluation->participants.size(),
                          TotalExamples(evaluation->participants),
                          evaluation->traffic,
                          evaluation->failure,
                          evaluation->warning};
  }
  summary.secure = record.secure;
  summary.privacy = commit.privacy;
  return summary;
}

}  // namespace fedpress
