// What `fedpress privacy` prints.

#include <algorithm>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/text.h"
#include "server/accounting/accountant.h"
#include "server/config/privacy_account.h"
#include "server/modes/privacy/kept_privacy.h"
#include "server/modes/privacy/participation.h"
#include "server/modes/privacy/statement.h"
#include "server/monitor/status_report.h"
#include "server/telemetry/self_reports.h"

namespace fedpress {
namespace {

// Each row goes into both forms.
class Rows {
 public:
  void Add(std::string key, const std::string& text) {
    json[key] = text;
    std::ranges::replace(key, '_', ' ');
    Print(key, text);
  }
  void Print(std::string_view label, const std::string& text) {
    report.Print("{:<14}{}\n", label, text);
  }

  StatusReport report;
  nlohmann::ordered_json json;
};

void AddAccount(const JobConfig& config, const PrivacySpent& account, uint32_t round, Rows& rows) {
  const Forecast forecast = Forecast::Of(config, account, round);
  rows.json = {
      {"epsilon", forecast.account.epsilon}, {"delta", account.delta},
      {"last_round", forecast.last_round},   {"epsilon_spent", account.epsilon},
      {"noise", config.privacy.NoiseName()}, {"noise_multiplier", account.noise_multiplier}};
  rows.Print("epsilon",
             fmt::format("{} at most, at delta {}, after round {}",
                         RoundedUp(forecast.account.epsilon), account.delta, forecast.last_round));
  if (const std::optional<double>& budget = config.privacy.epsilon;
      budget && account.epsilon > *budget)
    rows.Print("",
               fmt::format("the job has spent more than privacy.epsilon = {} already", *budget));
  else if (forecast.last_round < config.rounds)
    rows.Print("", fmt::format("privacy.epsilon can end the job there, short of its {}",
                               Counted(config.rounds, "round")));
  if (const std::optional<double>& watched = forecast.epsilon_if_watched) {
    rows.json["epsilon_if_watched"] = *watched;
    rows.Print("", RoundedUp(*watched) + " at most against whoever sees who is drawn");
  }
  if (account.epsilon > 0) rows.Print("spent so far", RoundedUp(account.epsilon));
  for (const auto& [key, text] : Guarantee::Of(config.privacy, account).Rows()) rows.Add(key, text);
  for (const auto& [decay, scale] : account.correlation.buffers)
    rows.json["buffers"].push_back({{"decay", decay}, {"scale", scale}});
}

// With fewer, some round finds every client barred.
void AddFleet(const JobConfig& config, Rows& rows) {
  const ParticipationLimits& limits = config.participation;
  if (!limits.IsOn() || config.privacy.sampling_rate) return;
  const uint64_t cohort = config.round_rules.clients_per_round;
  const uint64_t turns = limits.MostOf(config.rounds);
  const uint64_t clients = std::max(cohort * std::min(limits.min_separation, config.rounds),
                                    (cohort * config.rounds + turns - 1) / turns);
  rows.json["fewest_clients"] = clients;
  rows.Print("needs", fmt::format("at least {} to fill its rounds, and some to spare",
                                  Counted(clients, "client")));
}

}  // namespace

Result<StatusReport> ReportPrivacy(const JobConfig& config, bool as_json) {
  ASSIGN_OR_RETURN(const std::optional<Snapshot> snapshot, Snapshot::Read(config.state_dir));
  if (snapshot) RETURN_IF_ERROR(CheckSamePrivacy(config, snapshot->job));
  ASSIGN_OR_RETURN(const std::optional<PrivacySpent> account,
                   AccountOf(config, snapshot ? &*snapshot : nullptr));
  Rows rows{.report = {.warnings = config.warnings}};
  if (account) {
    AddAccount(config, *account, snapshot ? snapshot->head.record.round : 0, rows);
  } else {
    rows.json["epsilon"] = nullptr;
    rows.Print("epsilon",
               "unbounded for a client: without privacy.clip_norm the job adds no noise");
  }
  AddFleet(config, rows);
  const std::vector<std::string> secure = DescribeSecureAggregation(config);
  rows.json["secure_aggregation"] = secure;
  for (size_t i = 0; i < secure.size(); ++i) rows.Print(i == 0 ? "secure sums" : "", secure[i]);
  if (secure.empty()) rows.Print("secure sums", "none: the server sees each update as it is sent");

  ASSIGN_OR_RETURN(const SelfReports sites,
                   snapshot ? SelfReports::Read(*snapshot) : SelfReports());
  if (!sites.by_site.empty()) rows.Add("self_reported", sites.Describe());
  if (as_json)
    rows.report.text =
        rows.json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  return std::move(rows.report);
}

}  // namespace fedpress
