// fedpress status

#include <algorithm>

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/status_views.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/config/job_config.h"
#include "server/storage/snapshot.h"
#include "server/telemetry/round_log.h"

namespace fedpress::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kRoundsShown = 10;

void PrintStatusJson(const JobStatus& status) {
  Json json = JsonWithoutHistory(status);
  json["history"] = Json::array();
  for (const RoundSummary& round : status.history) json["history"].push_back(JsonOf(round));
  fmt::print("{}\n", json.dump(2));
}

void PrintRoundJson(const Commit& commit) {
  Json round = JsonOf(RoundSummary::Of(commit));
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
    if (client.sent_share) clients.back()["sent_share"] = *client.sent_share;
    if (!client.relay.empty()) clients.back()["relay"] = client.relay;
  }
  for (const auto& [name, outcome, reason] : commit.record.absences) {
    clients.push_back({{"name", name}, {"outcome", outcome}, {"reason", reason}});
  }
  fmt::print("{}\n", round.dump(2));
}

void PrintRoundText(const Commit& commit, uint32_t rounds) {
  const RoundRecord& record = commit.record;
  if (record.round > 0)
    fmt::print("{}\nclosed at {}\n", DescribeRound(RoundSummary::Of(commit), rounds),
               record.closed_at);
  if (record.evaluation) fmt::print("{}\n", DescribeEvaluation(RoundSummary::Of(commit)));
  fmt::print("model: SHA-256 {} of {}\n", commit.master.sha256, commit.master.path);
  for (const Participant& client : record.participants) {
    fmt::print("  {}: accepted, {}", client.name, Counted(client.report.examples, "example"));
    if (client.task_round < record.round)
      fmt::print(", staleness {}", record.round - client.task_round);
    if (client.norm) fmt::print(", norm {:.4g}", *client.norm);
    if (client.sent_share) fmt::print(", {:.0f}% got through", 100 * *client.sent_share);
    if (!client.relay.empty()) fmt::print(", through {}", client.relay);
    for (const auto& [name, value] : client.report.metrics) fmt::print(", {} {:.4g}", name, value);
    fmt::print("; {}; certificate {}\n", HumanBytes(client.bytes),
               client.certificate.empty() ? "none" : client.certificate);
  }
  for (const auto& [name, outcome, reason] : record.absences) {
    fmt::print("  {}: {}{}{}\n", name, outcome, reason.empty() ? "" : ": ", reason);
  }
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
  const std::string stop = status.early_stop ? "stopped early: " + *status.early_stop : "";
  if (status.best) {
    fmt::print("best: round {}, {} {:.4g}{}{}\n", status.best->round, status.best->metric,
               status.best->value, stop.empty() ? "" : "; ", stop);
  } else if (!stop.empty()) {
    fmt::print("{}\n", stop);
  }
  if (const auto& privacy = status.privacy) {
    fmt::print("privacy: epsilon {:.4g}{} at delta {}{}\n", privacy->epsilon,
               status.budget ? fmt::format(" of {}", *status.budget) : "", privacy->delta,
               status.has_spent_budget ? "; another round could pass it" : "");
  }
  for (const Rollback& rollback : status.rollbacks) fmt::print("{}\n", DescribeRollback(rollback));
  for (const RoundSummary& round :
       std::span(status.history).last(std::min(kRoundsShown, status.history.size()))) {
    fmt::print("{}\n", DescribeRound(round, status.rounds));
    if (round.evaluation) fmt::print("{}\n", DescribeEvaluation(round));
  }
  const uint64_t moved = status.TotalTraffic().total();
  const uint64_t uncompressed = status.TotalTraffic().uncompressed_total();
  if (moved == 0) return;
  const double ratio = static_cast<double>(uncompressed) / static_cast<double>(moved);
  fmt::print("traffic: {} instead of {}, compression {:.2f}x", HumanBytes(moved),
             HumanBytes(uncompressed), ratio);
  fmt::print("{}\n", ratio > 1 ? fmt::format(", {:.1f}% saved", 100 - 100 / ratio) : "");
}

}  // namespace

Status Run(const StatusArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
  if (arguments.watch) return Watch(config);
  if (arguments.round) {
    ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::Salvage(config.state_dir));
    ASSIGN_OR_RETURN(const Commit commit, snapshot.FindRound(*arguments.round));
    arguments.json ? PrintRoundJson(commit) : PrintRoundText(commit, config.rounds);
    return {};
  }
  JobStatus status;
  RETURN_IF_ERROR(status.Refresh(config));
  if (arguments.json) {
    PrintStatusJson(status);
  } else {
    arguments.csv ? PrintCsv(status) : PrintText(status);
  }
  return {};
}

}  // namespace fedpress::cli
