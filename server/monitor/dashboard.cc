#include "server/monitor/dashboard.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <tuple>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "server/auth/names.h"
#include "server/monitor/metric_tally.h"
#include "server/telemetry/round_log.h"

namespace fedpress {
namespace {

constexpr size_t kMostRoundsCharted = 1500;
constexpr size_t kMostMetricsCharted = 8;
constexpr size_t kClientsOnPage = 200;

using OrderedJson = nlohmann::ordered_json;

OrderedJson ListClients(std::vector<Scheduler::Presence> clients, const DashboardQuery& query) {
  const auto& names = Scheduler::Presence::kStateNames;
  OrderedJson json = {{"total", clients.size()}, {"list", OrderedJson::array()}};
  for (size_t state = 0; state < names.size(); ++state) {
    json["counts"][names.at(state)] = std::ranges::count(
        clients, static_cast<Scheduler::Presence::State>(state), &Scheduler::Presence::state);
  }
  if (const std::string sought = RoughName(query.search); !sought.empty()) {
    std::erase_if(clients, [&](const Scheduler::Presence& client) {
      return RoughName(client.client).find(sought) == std::string::npos;
    });
  }
  std::ranges::stable_sort(clients, {}, &Scheduler::Presence::state);
  const size_t pages = std::max<size_t>(1, (clients.size() + kClientsOnPage - 1) / kClientsOnPage);
  const size_t page = std::min(query.page, pages - 1);
  json.update({{"matches", clients.size()}, {"page", page}, {"pages", pages}});
  const auto rest = std::span(clients).subspan(page * kClientsOnPage);
  for (const auto& [name, state, silent_for] : rest.first(std::min(rest.size(), kClientsOnPage))) {
    json["list"].push_back({{"name", name},
                            {"state", names.at(static_cast<size_t>(state))},
                            {"silent_ms", silent_for.count()}});
  }
  return json;
}

// The job's own, and those that came before a call had reached any job.
OrderedJson ListRefusals(std::deque<Refusal> refusals, const JobHandle& job) {
  if (job != nullptr) std::ranges::move(job->view().refusals(), std::back_inserter(refusals));
  std::ranges::stable_sort(refusals, std::greater(), &Refusal::at);
  refusals.resize(std::min(refusals.size(), Telemetry::kRefusalsKept));
  OrderedJson json = OrderedJson::array();
  for (const Refusal& refusal : refusals) {
    json.push_back({{"at", UtcText(refusal.at)},
                    {"reason", NameOf(refusal.reason)},
                    {"what", refusal.what},
                    {"who", refusal.who},
                    {"why", refusal.why},
                    {"times", refusal.times}});
  }
  return json;
}

// A longer history is thinned evenly, and so are its evaluations.
std::vector<const RoundSummary*> ChartedRounds(const std::vector<RoundSummary>& history) {
  const auto is_evaluated = [](const RoundSummary& round) { return round.evaluation.has_value(); };
  const size_t stride = history.size() / kMostRoundsCharted + 1;
  const size_t evaluation_stride =
      std::ranges::count_if(history, is_evaluated) / kMostRoundsCharted + 1;
  size_t evaluations = 0;
  std::vector<const RoundSummary*> charted;
  for (const RoundSummary& round : history) {
    if ((is_evaluated(round) && evaluations++ % evaluation_stride == 0) ||
        (round.round - 1) % stride == 0 || &round == &history.back())
      charted.push_back(&round);
  }
  return charted;
}

// Loss, accuracy and the metric that chooses the best model first, and then the commonest.
std::vector<std::string> ChartedMetrics(const std::vector<const RoundSummary*>& rounds,
                                        const std::optional<std::string>& best_metric) {
  MetricTally tally;
  for (const RoundSummary* round : rounds) {
    tally.Add(round->metrics);
    if (round->evaluation) tally.Add(round->evaluation->metrics);
  }
  std::vector<MetricTally::Entry> ranked = tally.Ranked();
  std::ranges::stable_sort(ranked, {}, [&](const MetricTally::Entry& entry) {
    return std::tuple(entry.name != "loss", entry.name != "accuracy", entry.name != best_metric);
  });
  std::vector<std::string> names(std::min(ranked.size(), kMostMetricsCharted));
  for (size_t i = 0; i < names.size(); ++i) names[i] = ranked[i].name;
  return names;
}

RoundSummary WithOnly(const std::vector<std::string>& names, RoundSummary round) {
  const auto thin = [&names](Metrics& metrics) {
    std::erase_if(metrics,
                  [&](const auto& metric) { return std::ranges::count(names, metric.first) == 0; });
  };
  thin(round.metrics);
  if (auto& evaluation = round.evaluation) {
    thin(evaluation->metrics);
    thin(evaluation->client_metrics);
    thin(evaluation->server_metrics);
  }
  return round;
}

}  // namespace

Result<OrderedJson> Dashboard::Describe(const JobView& job, Memo& memo) {
  JobStatus& status = memo.status;
  RETURN_IF_ERROR(status.Refresh(job.config()));
  OrderedJson json = JsonWithoutHistory(status);
  const std::vector<const RoundSummary*> rounds = ChartedRounds(status.history);
  const std::vector<std::string> metrics =
      ChartedMetrics(rounds, job.config().evaluation.best_metric);
  json["charted_metrics"] = metrics;
  json["history"] = OrderedJson::array();
  for (const RoundSummary* round : rounds)
    json["history"].push_back(JsonOf(WithOnly(metrics, *round)));
  if (status.early_stop) json["early_stop"] = *status.early_stop;
  json["model"] = job.config().model.at(0).filename().string();
  json["strategy"] = job.config().aggregation.name;
  if (status.live && !status.finished && !status.is_stopped)
    json["wait"] = DescribeWait(*status.live);
  const Traffic traffic = status.TotalTraffic();
  json["traffic"] = {{"bytes", traffic.total()},
                     {"uncompressed_bytes", traffic.uncompressed_total()}};

  ASSIGN_OR_RETURN(const CodecUsage::Entry usage, job.MainUsage());
  const std::shared_ptr<const OpenRound> round = job.round();
  if (const std::pair key(Hash64(round->version, usage.terms->manifest_id), usage.upload_bytes);
      key != memo.layers_key) {
    ASSIGN_OR_RETURN(memo.layers, ReportLayers(usage, round->model->For(*usage.terms),
                                               job.fixed_tensors(), job.config().privacy.secure));
    memo.layers_key = key;
  }
  json["tensors"] = usage.terms->manifest.size();
  if (!memo.layers.empty()) json["layers"] = memo.layers;
  return json;
}

Result<std::string> Dashboard::Data(const DashboardQuery& query, const HostReadings& readings) {
  const MutexLock lock(mutex_);
  std::erase_if(memos_, [](const auto& memo) { return memo.first.expired(); });
  const std::optional<JobTable::Entry> shown = host_.jobs().Find(query.job);
  if (!shown) return FailedPrecondition("the server has no job named {}", Quoted(query.job));
  OrderedJson json = {{"state", shown->State()}, {"failure", shown->failure}};
  if (shown->job != nullptr) {
    ASSIGN_OR_RETURN(json, Describe(shown->job->view(), memos_[shown->job]));
    json["clients"] = ListClients(shown->job->view().clients(), query);
  }
  json["name"] = shown->name;
  json["refusals"] = ListRefusals(host_.telemetry().refusals(), shown->job);
  for (const JobTable::Entry& entry : host_.jobs().List())
    json["jobs"].push_back({{"name", entry.name}, {"state", entry.State()}});
  json["certificates"] = OrderedJson::array();
  for (const auto& [role, subject, expires] : readings.certificates)
    json["certificates"].push_back(
        {{"role", role}, {"subject", subject}, {"expires", UtcText(expires)}});
  json["reload_failure"] = readings.reload_failure;
  return json.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

}  // namespace fedpress
