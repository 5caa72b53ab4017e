#include "server/monitor/host_metrics.h"

#include <algorithm>
#include <utility>

#include <prometheus/text_serializer.h>

namespace fedpress {
namespace {

using prometheus::ClientMetric;
using prometheus::MetricFamily;

// Prometheus has taken `job` for what it scrapes.
constexpr const char* kJobLabel = "job_name";

MetricFamily Gauges(const std::string& name, std::string help) {
  return {"fedpress_" + name, std::move(help), prometheus::MetricType::Gauge};
}

void AddGauge(MetricFamily& family, std::vector<ClientMetric::Label> labels, double value) {
  family.metric.push_back({.label = std::move(labels), .gauge = {value}});
}

// The text format wants each family in one piece. Counters with the same labels are added up.
void Merge(MetricFamilies more, MetricFamilies& all) {
  for (MetricFamily& family : more) {
    const auto known = std::ranges::find(all, family.name, &MetricFamily::name);
    if (known == all.end()) {
      all.push_back(std::move(family));
      continue;
    }
    for (ClientMetric& series : family.metric) {
      const auto same = std::ranges::find(known->metric, series.label, &ClientMetric::label);
      if (same != known->metric.end()) {
        same->counter.value += series.counter.value;
      } else {
        known->metric.push_back(std::move(series));
      }
    }
  }
}

MetricFamilies MetricsOf(const JobTable::Entry& entry) {
  MetricFamilies families = entry.job->view().CollectMetrics();
  if (entry.is_main) return families;
  for (MetricFamily& family : families) {
    for (ClientMetric& series : family.metric) series.label.push_back({kJobLabel, entry.name});
  }
  return families;
}

}  // namespace

std::string ExposeMetrics(Host& host, const HostReadings& readings) {
  MetricFamilies all;
  MetricFamily states = Gauges("job_state", "1 for the state that the job is in.");
  for (const JobTable::Entry& entry : host.jobs().List()) {
    if (entry.job != nullptr) Merge(MetricsOf(entry), all);
    const std::string_view now = entry.State();
    for (const char* state : JobTable::kStates)
      AddGauge(states, {{kJobLabel, entry.name}, {"state", state}}, now == state ? 1 : 0);
  }
  Merge(host.telemetry().instruments().CollectRefusals(), all);

  MetricFamily expiries = Gauges("certificate_expiry_timestamp_seconds",
                                 "When a certificate that the server relies on expires.");
  // A renewed authority may stand beside its earlier self, and the later one counts.
  std::map<std::pair<std::string, std::string>, std::time_t> latest;
  for (const auto& [role, subject, expires] : readings.certificates)
    latest[{role, subject}] = std::max(latest[{role, subject}], expires);
  for (const auto& [whose, expires] : latest)
    AddGauge(expiries, {{"role", whose.first}, {"subject", whose.second}},
             static_cast<double>(expires));
  MetricFamily reload = Gauges("reload_failed", "1 if the latest reload was refused.");
  AddGauge(reload, {}, readings.reload_failure.empty() ? 0 : 1);
  all.insert(all.end(), {states, expiries, reload});
  return prometheus::TextSerializer().Serialize(all);
}

std::string ExposeLeadership(bool leads) {
  MetricFamily leader = Gauges("leader", "1 while this server runs the job.");
  AddGauge(leader, {}, leads ? 1 : 0);
  return prometheus::TextSerializer().Serialize({leader});
}

}  // namespace fedpress
