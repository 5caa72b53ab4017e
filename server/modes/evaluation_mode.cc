#include "server/modes/evaluation_mode.h"

#include <spdlog/logger.h>

#include "core/errors.h"
#include "server/modes/best_model.h"
#include "server/telemetry/round_log.h"

namespace fedpress {

Status EvaluationMode::Begin(const KeepWaiting& keep_waiting) {
  const uint64_t version = store_.head().version;
  if (config_.IsOnServer() && evaluated_version_ != version)
    RETURN_IF_ERROR(EvaluateOnServer(keep_waiting));
  return config_.rules ? MakeDirectories(store_.SpoolFolder(EvaluationVersion(version))) : Status();
}

// A command that fails is a result like any other. A hook that does ends the server, and is called
// again in its next run.
Status EvaluationMode::EvaluateOnServer(const KeepWaiting& keep_waiting) {
  bool is_stopping = false;
  const auto waits = [&] {
    is_stopping = !keep_waiting(config_.has_hook ? "the evaluate hook" : "evaluation.command");
    return !is_stopping;
  };
  const Result<ServerMetrics> printed =
      config_.has_hook ? EvaluateByHook(*hooks_, store_, waits)
                       : EvaluateByCommand(config_.command.value(), store_, waits);
  RETURN_IF_ERROR(store_.CheckUnchanged(store_.master().checksums));
  RETURN_IF_ERROR(store_.CheckUnchanged(store_.fixed().checksums));
  if (is_stopping || config_.has_hook || printed.status().code() == StatusCode::kIoError)
    RETURN_IF_ERROR(printed.status());
  evaluated_version_ = store_.head().version;
  own_metrics_ = printed.ok() ? *printed : ServerMetrics();
  failure_ = Within(printed.status(), "evaluation.command").message();
  return {};
}

Result<UploadTarget> EvaluationMode::Receive(const OpenRound& /*round*/, uint64_t /*version*/,
                                             Participant& from) {
  from.clip_vote.reset();
  from.masked.reset();
  return UploadTarget{.has_frames = false};
}

Result<std::vector<Participant>> EvaluationMode::OpenReports() const {
  ASSIGN_OR_RETURN(const auto reports, store_.OpenSpool(EvaluationVersion(store_.head().version)));
  return ParticipantsOf(reports);
}

Status EvaluationMode::CollectReports(const ClosedRound& closed,
                                      const KeepWaiting& /*keep_waiting*/, Evaluation& evaluation) {
  ASSIGN_OR_RETURN(evaluation.participants, OpenReports());
  closed.relayed.AddParticipantsTo(evaluation.participants);
  if (evaluation.participants.size() >= closed.progress.updates) return {};
  return DataLoss("an accepted report has gone from the spool");
}

Result<std::optional<PreparedCommit>> EvaluationMode::Close(ClosedRound& closed,
                                                            const KeepWaiting& keep_waiting) {
  const Commit& head = store_.head();
  Evaluation evaluation{.server_metrics = own_metrics_.finite, .failure = failure_};
  if (config_.IsOnServer() && failure_.empty()) evaluation.warning = own_metrics_.Warning(config_);
  if (config_.rules) {
    RETURN_IF_ERROR(CollectReports(closed, keep_waiting, evaluation));
    evaluation.traffic = telemetry_.traffic().Read();
  }
  const Metrics metrics = DecidingMetrics(evaluation, own_metrics_);
  PreparedCommit evaluated =
      store_.PrepareEvaluated(evaluation, ChooseBest(config_, head, metrics));
  evaluated.commit.fruitless_search = CountIfFruitless(config_, head, metrics);
  return evaluated;
}

void EvaluationMode::OnCommitted(const ClosedRound& closed, Time /*prepared_at*/) {
  const Evaluation& evaluation = store_.head().record.evaluation.value();
  telemetry_.traffic().Deduct(evaluation.traffic);
  telemetry_.instruments().CountPhase(Phase::kEvaluating, clock_.Now() - closed.opened_at);
  telemetry_.instruments().CountEvaluation(evaluation);

  const Status has_metric = CheckHasBestMetric(config_, DecidingMetrics(evaluation, own_metrics_));
  const bool lacks_clients =
      config_.rules && evaluation.participants.empty() && closed.progress.updates == 0;
  const bool is_whole =
      has_metric.ok() && evaluation.failure.empty() && evaluation.warning.empty() && !lacks_clients;
  telemetry_.log().log(is_whole ? spdlog::level::info : spdlog::level::warn, "{}{}{}{}",
                       DescribeEvaluation(RoundSummary::Of(store_.head())),
                       lacks_clients ? "; no client reported within evaluation.timeout" : "",
                       has_metric.ok() ? "" : "; ", has_metric.message());
}

}  // namespace fedpress
