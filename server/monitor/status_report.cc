#include "server/monitor/status_report.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/text.h"
#include "server/accounting/accountant.h"
#include "server/config/job_config.h"
#include "server/publishing/choice.h"
#include "server/storage/snapshot.h"
#include "server/telemetry/round_log.h"
#include "server/telemetry/self_reports.h"

namespace fedpress {
namespace {

using Json = nlohmann::ordered_json;

constexpr size_t kRoundsShown = 10;
constexpr size_t kSitesShown = 20;

// Reading the whole history is spared where the rounds in view show that no site reports.
Result<SelfReports> ReadSelfReports(const JobStatus& status, const Snapshot* snapshot) {
  const bool may_have_any = !status.rollbacks.empty() ||
                            std::ranges::any_of(status.history, [](const RoundSummary& round) {
                              return round.self_reported_epsilon.has_value();
                            });
  return snapshot != nullptr && may_have_any ? SelfReports::Read(*snapshot) : SelfReports();
}

void PrintSelfReports(const SelfReports& reports, StatusReport& out) {
  if (reports.by_site.empty()) return;
  out.Print("record-level privacy, self-reported: {}\n", reports.Describe());
  if (reports.by_site.size() > kSitesShown) return out.Print("  --json lists the sites\n");
  for (const auto& [site, report] : reports.by_site)
    out.Print("  {}: epsilon {} at delta {}\n", site, RoundedUp(report.epsilon), report.delta);
}

// `snapshot` is null if the job has not started. It may be a little newer than `status`.
Status PrintStatusJson(const JobStatus& status, const SelfReports& sites, const Snapshot* snapshot,
                       StatusReport& out) {
  Json json = JsonWithoutHistory(status);
  for (const auto& [site, report] : sites.by_site) {
    json["self_reported_privacy"].push_back(
        {{"name", site}, {"epsilon", report.epsilon}, {"delta", report.delta}});
  }
  Json& history = json["history"] = Json::array();
  for (const RoundSummary& round : status.history) history.push_back(JsonOf(round));
  const auto add_details = [&](const StoredFile& /*file*/, const Commit& commit) {
    const RoundRecord& record = commit.record;
    if (record.round == 0 || record.round > history.size()) return true;
    Json& entry = history[record.round - 1] = JsonOf(RoundSummary::Of(commit));
    AddDetails(record, entry);
    return true;
  };
  if (snapshot != nullptr) RETURN_IF_ERROR(snapshot->WalkHistory(add_details));
  out.Print("{}\n", json.dump(2));
  return {};
}

void PrintRoundJson(const Commit& commit, StatusReport& out) {
  Json round = JsonOf(RoundSummary::Of(commit));
  AddDetails(commit.record, round);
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
    if (client.passed_over) clients.back()["passed_over"] = true;
    if (!client.relay.empty()) clients.back()["relay"] = client.relay;
  }
  for (const auto& [name, outcome, reason] : commit.record.absences) {
    clients.push_back({{"name", name}, {"outcome", outcome}, {"reason", reason}});
  }
  out.Print("{}\n", round.dump(2));
}

void PrintRoundText(const Commit& commit, uint32_t rounds, StatusReport& out) {
  const RoundRecord& record = commit.record;
  if (record.round > 0)
    out.Print("{}\nclosed at {}\n", DescribeRound(RoundSummary::Of(commit), rounds),
              record.closed_at);
  if (record.evaluation) out.Print("{}\n", DescribeEvaluation(RoundSummary::Of(commit)));
  out.Print("model: SHA-256 {} of {}\n", commit.master.sha256, commit.master.path);
  for (const Participant& client : record.participants) {
    out.Print("  {}: accepted", client.name);
    if (client.report.examples > 0 || !record.summed)
      out.Print(", {}", Counted(client.report.examples, "example"));
    if (client.task_round < record.round)
      out.Print(", staleness {}", record.round - client.task_round);
    if (client.norm) out.Print(", norm {:.4g}", *client.norm);
    if (client.sent_share) out.Print(", {:.0f}% got through", 100 * *client.sent_share);
    if (client.passed_over) out.Print(", passed over by the strategy");
    if (!client.relay.empty()) out.Print(", through {}", client.relay);
    for (const auto& [name, value] : client.report.metrics) out.Print(", {} {:.4g}", name, value);
    out.Print("; {}; certificate {}\n", HumanBytes(client.bytes),
              client.certificate.empty() ? "none" : client.certificate);
  }
  for (const auto& [name, outcome, reason] : record.absences) {
    out.Print("  {}: {}{}{}\n", name, outcome, reason.empty() ? "" : ": ", reason);
  }
}

void PrintText(const JobStatus& status, const SelfReports& sites, StatusReport& out) {
  out.Print("{}: {} of {} rounds committed\n", status.State(), status.history.size(),
            status.rounds);
  if (status.is_stopped) out.Print("an admin has stopped it; `fedpress resume` goes on\n");
  if (status.live && !status.live->address.empty()) {
    out.Print("the server listens on {}\n", status.live->address);
  }
  if (status.live && !status.live->waiting_for.empty()) {
    out.Print("{}\n", DescribeWait(*status.live));
  }
  const std::string stop = status.early_stop ? "stopped early: " + *status.early_stop : "";
  if (status.best) {
    out.Print("best: round {}, {} {:.4g}{}{}\n", status.best->round, status.best->metric,
              status.best->value, stop.empty() ? "" : "; ", stop);
  } else if (!stop.empty()) {
    out.Print("{}\n", stop);
  }
  if (status.published) out.Print("published: round {}\n", *status.published);
  if (const auto& privacy = status.privacy) {
    out.Print("privacy: epsilon {}{} at delta {}{}\n", RoundedUp(privacy->epsilon),
              status.budget ? fmt::format(" of {}", *status.budget) : "", privacy->delta,
              status.has_spent_budget ? "; another round could pass it" : "");
  }
  PrintSelfReports(sites, out);
  for (const Rollback& rollback : status.rollbacks) out.Print("{}\n", DescribeRollback(rollback));
  for (const RoundSummary& round :
       std::span(status.history).last(std::min(kRoundsShown, status.history.size()))) {
    out.Print("{}\n", DescribeRound(round, status.rounds));
    if (round.evaluation) out.Print("{}\n", DescribeEvaluation(round));
  }
  const uint64_t moved = status.TotalTraffic().total();
  const uint64_t uncompressed = status.TotalTraffic().uncompressed_total();
  if (moved == 0) return;
  const double ratio = static_cast<double>(uncompressed) / static_cast<double>(moved);
  out.Print("traffic: {} instead of {}, compression {:.2f}x", HumanBytes(moved),
            HumanBytes(uncompressed), ratio);
  out.Print("{}\n", ratio > 1 ? fmt::format(", {:.1f}% saved", 100 - 100 / ratio) : "");
}

}  // namespace

Result<StatusReport> ReportStatus(const JobConfig& config, const StatusQuery& query,
                                  JobStatus& status) {
  using enum StatusQuery::Format;
  if (query.is_about_privacy) return ReportPrivacy(config, query.format == kJson);
  StatusReport report;
  if (query.round) {
    ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::Salvage(config.state_dir));
    ASSIGN_OR_RETURN(const Commit commit, snapshot.FindRound(*query.round));
    query.format == kJson ? PrintRoundJson(commit, report)
                          : PrintRoundText(commit, config.rounds, report);
    return report;
  }
  RETURN_IF_ERROR(status.Refresh(config));
  Result<Snapshot> snapshot = NotFound("it is not needed");
  if (status.started && query.format != kCsv) {
    snapshot = Snapshot::ReadStarted(config.state_dir);
    const auto published = snapshot.ok() ? PublishedRound(config, *snapshot) : snapshot.status();
    status.published = published.ok() ? *published : std::nullopt;
    if (!published.ok()) report.warnings.push_back(published.status().message());
  }
  const Snapshot* started = snapshot.ok() ? &*snapshot : nullptr;
  ASSIGN_OR_RETURN(const SelfReports sites, ReadSelfReports(status, started));
  if (query.format == kJson) RETURN_IF_ERROR(PrintStatusJson(status, sites, started, report));
  if (query.format == kCsv) PrintCsv(status, report);
  if (query.format == kText) PrintText(status, sites, report);
  return report;
}

}  // namespace fedpress
