// fedpress status

#include <algorithm>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/job/job_config.h"
#include "server/job/job_plan.h"
#include "server/round_log.h"
#include "server/store/snapshot.h"

namespace fedpress::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kRoundsShown = 10;

struct JobStatus {
  std::string_view State() const {
    if (finished) return "finished";
    if (live) return live->paused ? "paused" : "running";
    return started ? "stopped" : "new";
  }

  uint32_t rounds = 0;
  bool started = false;
  bool finished = false;
  bool stopped_early = false;
  std::optional<BestModel> best;
  std::optional<LiveStatus> live;
  std::vector<RoundRecord> history;
};

Result<JobStatus> Read(const JobConfig& config) {
  JobStatus status{.rounds = config.rounds};
  ASSIGN_OR_RETURN(status.live, ReadLiveStatus(config.state_dir));
  ASSIGN_OR_RETURN(const std::optional<Snapshot> snapshot, Snapshot::Read(config.state_dir));
  if (!snapshot) return status;
  status.started = true;
  status.rounds = std::max(config.rounds, snapshot->head.record.round);
  status.finished = IsFinished(config, snapshot->head);
  status.stopped_early = HasStoppedEarly(config, snapshot->head);
  status.best = snapshot->head.best;
  RETURN_IF_ERROR(snapshot->WalkHistory([&](const StoredFile& /*file*/, const Commit& commit) {
    if (commit.record.round > 0) status.history.push_back(commit.record);
    return true;
  }));
  std::ranges::reverse(status.history);
  return status;
}

Json Summary(const RoundRecord& record) {
  Json round = {
      {"round", record.round},
      {"clients", record.participants.size()},
      {"examples", TotalExamples(record.participants)},
      {"bytes_up", record.traffic.up},
      {"bytes_down", record.traffic.down},
      {"uncompressed_bytes_up", record.traffic.uncompressed_up},
      {"uncompressed_bytes_down", record.traffic.uncompressed_down},
      {"metrics", MeanMetrics(record.participants)},
      {"seconds", record.seconds},
      {"closed_at", record.closed_at},
  };
  if (!record.failure.empty()) round["failure"] = record.failure;
  if (const std::optional<Evaluation>& evaluation = record.evaluation) {
    round["evaluation"] = {{"metrics", evaluation->AllMetrics()},
                           {"clients", evaluation->participants.size()},
                           {"examples", TotalExamples(evaluation->participants)},
                           {"client_metrics", MeanMetrics(evaluation->participants)},
                           {"server_metrics", evaluation->server_metrics},
                           {"bytes_down", evaluation->traffic.down}};
    if (!evaluation->failure.empty()) round["evaluation"]["failure"] = evaluation->failure;
  }
  return round;
}

void PrintRoundJson(const Commit& commit) {
  Json round = Summary(commit.record);
  round["model_sha256"] = commit.master.sha256;
  round["model_file"] = commit.master.path;
  Json& clients = round["participants"] = Json::array();
  for (const Participant& client : commit.record.participants) {
    clients.push_back({{"name", client.name},
                       {"outcome", "accepted"},
                       {"certificate", client.certificate},
                       {"examples", client.report.examples},
                       {"metrics", client.report.metrics},
                       {"bytes", client.bytes},
                       {"staleness", commit.record.round - client.task_round}});
    if (client.norm) clients.back()["norm"] = *client.norm;
  }
  for (const auto& [name, outcome, reason] : commit.record.absences) {
    clients.push_back({{"name", name}, {"outcome", outcome}, {"reason", reason}});
  }
  fmt::print("{}\n", round.dump(2));
}

void PrintRoundText(const Commit& commit, uint32_t rounds) {
  const RoundRecord& record = commit.record;
  if (record.round > 0)
    fmt::print("{}\nclosed at {}\n", DescribeRound(record, rounds), record.closed_at);
  if (record.evaluation) fmt::print("{}\n", DescribeEvaluation(record));
  fmt::print("model: SHA-256 {} of {}\n", commit.master.sha256, commit.master.path);
  for (const Participant& client : record.participants) {
    fmt::print("  {}: accepted, {} examples", client.name, client.report.examples);
    if (client.task_round < record.round)
      fmt::print(", staleness {}", record.round - client.task_round);
    if (client.norm) fmt::print(", norm {:.4g}", *client.norm);
    for (const auto& [name, value] : client.report.metrics) fmt::print(", {} {:.4g}", name, value);
    fmt::print("; {}; certificate {}\n", HumanBytes(client.bytes),
               client.certificate.empty() ? "none" : client.certificate);
  }
  for (const auto& [name, outcome, reason] : record.absences) {
    fmt::print("  {}: {}{}{}\n", name, outcome, reason.empty() ? "" : ": ", reason);
  }
}

void PrintJson(const JobStatus& status) {
  Json json = {
      {"state", status.State()}, {"round", status.history.size()}, {"rounds", status.rounds}};
  if (status.live) {
    json["server"] = {{"address", status.live->address},
                      {"updates", status.live->updates},
                      {"waiting_clients", status.live->waiting_clients},
                      {"waiting_for", status.live->waiting_for},
                      {"evaluating", status.live->evaluating}};
  }
  if (status.best)
    json["best"] = {{"round", status.best->round},
                    {"metric", status.best->metric},
                    {"value", status.best->value}};
  if (status.stopped_early) json["stopped_early"] = true;
  json["history"] = Json::array();
  for (const RoundRecord& record : status.history) json["history"].push_back(Summary(record));
  fmt::print("{}\n", json.dump(2));
}

void PrintText(const JobStatus& status) {
  fmt::print("{}: {} of {} rounds committed\n", status.State(), status.history.size(),
             status.rounds);
  if (status.live && !status.live->address.empty()) {
    fmt::print("the server listens on {}\n", status.live->address);
  }
  if (status.live && !status.live->waiting_for.empty()) {
    fmt::print("{}\n", DescribeWait(*status.live));
  }
  if (status.best) {
    fmt::print("best: round {}, {} {:.4g}{}\n", status.best->round, status.best->metric,
               status.best->value, status.stopped_early ? "; stopped early" : "");
  }
  uint64_t moved = 0;
  uint64_t uncompressed = 0;
  for (const RoundRecord& record : status.history) {
    moved += record.traffic.total();
    uncompressed += record.traffic.uncompressed_total();
    if (record.round + kRoundsShown > status.history.size()) {
      fmt::print("{}\n", DescribeRound(record, status.rounds));
      if (record.evaluation) fmt::print("{}\n", DescribeEvaluation(record));
    }
  }
  if (moved == 0) return;
  const double ratio = static_cast<double>(uncompressed) / static_cast<double>(moved);
  fmt::print("traffic: {} instead of {}, compression {:.2f}x", HumanBytes(moved),
             HumanBytes(uncompressed), ratio);
  fmt::print("{}\n", ratio > 1 ? fmt::format(", {:.1f}% saved", 100 - 100 / ratio) : "");
}

}  // namespace

Status Run(const StatusArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, ReadJobFile(arguments.job_file));
  if (arguments.round) {
    ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::ReadStarted(config.state_dir));
    ASSIGN_OR_RETURN(const Commit commit, snapshot.FindRound(*arguments.round));
    arguments.json ? PrintRoundJson(commit) : PrintRoundText(commit, config.rounds);
    return {};
  }
  ASSIGN_OR_RETURN(const JobStatus status, Read(config));
  arguments.json ? PrintJson(status) : PrintText(status);
  return {};
}

}  // namespace fedpress::cli
