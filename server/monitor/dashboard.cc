#include "server/monitor/dashboard.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <tuple>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "server/monitor/metric_tally.h"
#include "server/telemetry/round_log.h"

namespace fedpress {
namespace {

constexpr size_t kMostRoundsCharted = 1500;
constexpr size_t kMostMetricsCharted = 8;
constexpr size_t kMostClientsListed = 200;

nlohmann::ordered_json JsonOf(std::vector<Scheduler::Presence> clients) {
  const auto& names = Scheduler::Presence::kStateNames;
  std::ranges::stable_sort(clients, {}, &Scheduler::Presence::state);
  nlohmann::ordered_json json = {{"total", clients.size()},
                                 {"list", nlohmann::ordered_json::array()}};
  for (size_t state = 0; state < names.size(); ++state) {
    json["counts"][names.at(state)] = std::ranges::count(
        clients, static_cast<Scheduler::Presence::State>(state), &Scheduler::Presence::state);
  }
  clients.resize(std::min(clients.size(), kMostClientsListed));
  for (const auto& [name, state, silent_for] : clients) {
    json["list"].push_back({{"name", name},
                            {"state", names.at(static_cast<size_t>(state))},
                            {"silent_ms", silent_for.count()}});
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

Result<std::string> Dashboard::Data() {
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(status_.Refresh(job_.config()));
  nlohmann::ordered_json json = JsonWithoutHistory(status_);
  const std::vector<const RoundSummary*> rounds = ChartedRounds(status_.history);
  const std::vector<std::string> metrics =
      ChartedMetrics(rounds, job_.config().evaluation.best_metric);
  json["charted_metrics"] = metrics;
  json["history"] = nlohmann::ordered_json::array();
  for (const RoundSummary* round : rounds)
    json["history"].push_back(JsonOf(WithOnly(metrics, *round)));
  if (status_.early_stop) json["early_stop"] = *status_.early_stop;
  json["model"] = job_.config().model.at(0).filename().string();
  json["strategy"] = job_.config().aggregation.name;
  if (status_.live && !status_.finished) json["wait"] = DescribeWait(*status_.live);
  const Traffic traffic = status_.TotalTraffic();
  json["traffic"] = {{"bytes", traffic.total()},
                     {"uncompressed_bytes", traffic.uncompressed_total()}};
  json["clients"] = JsonOf(job_.clients());

  json["refusals"] = nlohmann::ordered_json::array();
  for (const Refusal& refusal : job_.refusals()) {
    json["refusals"].push_back({{"at", UtcText(refusal.at)},
                                {"reason", NameOf(refusal.reason)},
                                {"what", refusal.what},
                                {"who", refusal.who},
                                {"why", refusal.why},
                                {"times", refusal.times}});
  }

  ASSIGN_OR_RETURN(const CodecUsage::Entry usage, job_.MainUsage());
  const std::shared_ptr<const OpenRound> round = job_.round();
  if (const std::pair key(Hash64(round->version, usage.terms->manifest_id), usage.upload_bytes);
      key != layers_key_) {
    ASSIGN_OR_RETURN(layers_, ReportLayers(usage, round->model->For(*usage.terms),
                                           job_.fixed_tensors(), job_.config().privacy.secure));
    layers_key_ = key;
  }
  json["tensors"] = usage.terms->manifest.size();
  if (!layers_.empty()) json["layers"] = layers_;
  return json.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace fedpress
