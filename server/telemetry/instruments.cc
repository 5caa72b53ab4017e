#include "server/telemetry/instruments.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <limits>
#include <map>
#include <span>
#include <utility>

#include <fmt/core.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "compression/exact_chunk.h"
#include "compression/frame.h"
#include "privacy/ring.h"

namespace fedpress {
namespace {

constexpr std::array kFlowNames = {"down", "up"};
constexpr std::array kPhaseNames = {"waiting", "training", "aggregating", "committing",
                                    "evaluating"};
constexpr std::array kReasonNames = {"invalid",         "damaged",  "ineligible", "forbidden",
                                     "unauthenticated", "limit",    "disk",       "too_late",
                                     "duplicate",       "outdated", "internal"};

// The first two are found in the refusal's words, which come from OpenSSL as well as from here.
constexpr std::array kIdentityCauses = {"expired", "revoked", "other"};

template <typename Metric>
prometheus::Family<Metric>& FamilyIn(prometheus::Registry& registry, const std::string& name,
                                     const std::string& help) {
  return prometheus::detail::Builder<Metric>()
      .Name("fedpress_" + name)
      .Help(help)
      .Register(registry);
}

// One series for each of the label's values, in their order.
template <typename Metric>
std::vector<Metric*> SeriesOf(prometheus::Family<Metric>& family, const char* label,
                              std::span<const char* const> values, const auto&... settings) {
  std::vector<Metric*> series;
  for (const char* value : values) series.push_back(&family.Add({{label, value}}, settings...));
  return series;
}

}  // namespace

RefusalReason ReasonOf(const Status& refusal) {
  switch (refusal.code()) {
    case StatusCode::kInvalidArgument:
      return RefusalReason::kInvalid;
    case StatusCode::kDataLoss:
      return RefusalReason::kDamaged;
    case StatusCode::kFailedPrecondition:
      return RefusalReason::kIneligible;
    case StatusCode::kPermissionDenied:
      return RefusalReason::kForbidden;
    case StatusCode::kUnauthenticated:
      return RefusalReason::kUnauthenticated;
    case StatusCode::kUnavailable:
      return RefusalReason::kLimit;
    case StatusCode::kIoError:
    case StatusCode::kNotFound:
      return RefusalReason::kDisk;
    default:
      return RefusalReason::kInternal;
  }
}

std::string_view NameOf(RefusalReason reason) {
  return kReasonNames.at(static_cast<size_t>(reason));
}

struct Instruments::Series {
  using Counter = prometheus::Counter;
  using Histogram = prometheus::Histogram;

  void CountUncompressed(const Traffic& traffic) {
    plain_bytes[0]->Increment(static_cast<double>(traffic.uncompressed_down));
    plain_bytes[1]->Increment(static_cast<double>(traffic.uncompressed_up));
  }

  prometheus::Registry registry;
  std::map<std::pair<Flow, CodecId>, Counter*> bytes;
  std::vector<Counter*> plain_bytes = SeriesOf(
      FamilyIn<Counter>(registry, "uncompressed_bytes_total",
                        "What the tensors of committed rounds and evaluations would have taken "
                        "uncompressed."),
      "direction", kFlowNames);
  std::vector<Counter*> rounds = SeriesOf(
      FamilyIn<Counter>(registry, "rounds_total", "Rounds that this process has committed."),
      "outcome", std::array{"ok", "failed"});
  Counter& updates = FamilyIn<Counter>(registry, "updates_total",
                                       "Updates in the rounds that this process has committed.")
                         .Add({});
  Counter& failed_attempts =
      FamilyIn<Counter>(registry, "secure_attempts_failed_total",
                        "Attempts at secure aggregation that had to start again.")
          .Add({});
  prometheus::Family<Counter>& refusal_family =
      FamilyIn<Counter>(registry, "refusals_total", "Calls and updates that were turned down.");
  std::vector<Counter*> refusals = SeriesOf(refusal_family, "reason", kReasonNames);
  prometheus::Family<Counter>& identity_family =
      FamilyIn<Counter>(registry, "identity_refusals_total",
                        "Of the refusals, those for a certificate, an invitation or a token.");
  std::vector<Counter*> identity_refusals = SeriesOf(identity_family, "cause", kIdentityCauses);
  std::vector<Histogram*> phases = SeriesOf(
      FamilyIn<Histogram>(registry, "phase_duration_seconds",
                          "How long each part of a round took."),
      "phase", kPhaseNames,
      Histogram::BucketBoundaries{0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10000});
};

Instruments::Instruments(const CodecRegistry& codecs) : series_(std::make_unique<Series>()) {
  auto& bytes =
      FamilyIn<prometheus::Counter>(series_->registry, "bytes_total",
                                    "Bytes of frames, without control messages, HTTP/2 and TLS.");
  std::vector<CodecInfo> list = codecs.List();
  list.push_back(MaskedCodec(0).info);
  list.push_back({kDifferenceCodecId, "difference"});
  for (const CodecInfo& codec : list) {
    for (const Flow flow : {Flow::kDown, Flow::kUp}) {
      series_->bytes[{flow, codec.id}] = &bytes.Add(
          {{"direction", kFlowNames.at(static_cast<size_t>(flow))}, {"codec", codec.name}});
    }
  }
}

Instruments::~Instruments() = default;

void Instruments::CountRecords(Flow flow, ByteView records) {
  while (!records.empty()) {
    const size_t before = records.size();
    const CodecId codec = TakeTrustedRecord(records).codec;
    series_->bytes.at({flow, codec})->Increment(static_cast<double>(before - records.size()));
  }
}

void Instruments::CountPhase(Phase phase, std::chrono::duration<double> time) {
  series_->phases.at(static_cast<size_t>(phase))->Observe(std::max(0.0, time.count()));
}

void Instruments::CountRound(const RoundRecord& record) {
  series_->rounds.at(record.failure.empty() ? 0 : 1)->Increment();
  series_->updates.Increment(static_cast<double>(record.participants.size()));
  series_->CountUncompressed(record.traffic);
}

void Instruments::CountEvaluation(const Evaluation& evaluation) {
  series_->CountUncompressed(evaluation.traffic);
}

void Instruments::CountFailedAttempt() { series_->failed_attempts.Increment(); }

void Instruments::CountRefusal(RefusalReason reason, std::string_view why) {
  series_->refusals.at(static_cast<size_t>(reason))->Increment();
  if (reason != RefusalReason::kUnauthenticated) return;
  size_t cause = 0;
  while (cause + 1 < kIdentityCauses.size() &&
         why.find(fmt::format(" {}", kIdentityCauses.at(cause))) == std::string_view::npos)
    ++cause;
  series_->identity_refusals.at(cause)->Increment();
}

MetricFamilies Instruments::Collect(const Readings& readings) {
  prometheus::Registry moment;
  const auto gauge = [&](const std::string& name, const std::string& help, auto value) {
    FamilyIn<prometheus::Gauge>(moment, name, help).Add({}).Set(static_cast<double>(value));
  };
  const LiveStatus& live = readings.live;
  gauge("round", "The newest committed round.", live.committed);
  gauge("rounds_planned", "The rounds that the job asks for.", live.rounds);
  gauge("round_updates", "Updates that the open round has.", live.updates);
  gauge("round_updates_wanted", "Updates at which the open round closes.", live.updates_wanted);
  gauge("paused", "1 while an admin has paused the job.", live.paused);
  gauge("finished", "1 once the job is finished.", live.finished);
  gauge("epsilon", "Privacy spent; infinite without differential privacy.",
        live.epsilon >= 0 ? live.epsilon : std::numeric_limits<double>::infinity());
  gauge("relays", "Relays that this server has heard from lately.", readings.relays);
  gauge("spool_bytes", "Bytes of accepted updates that wait on disk.", readings.spool_bytes);
  const Scheduler::Fleet& fleet = readings.fleet;
  gauge("paced", "1 while the fleet is too large for long polls.", fleet.is_paced);
  gauge("sleeping_clients", "An estimate of the clients that were told when to come back.",
        fleet.sleeping);
  gauge("resting_clients", "Clients within selection.min_gap.", fleet.resting);
  gauge("come_back_window_seconds", "The time in which each sleeping client comes once.",
        Seconds(fleet.window));
  const auto check_ins =
      SeriesOf(FamilyIn<prometheus::Counter>(moment, "check_ins_total",
                                             "Check-ins, by whether their time had come."),
               "timing", std::array{"due", "early"});
  check_ins[0]->Increment(static_cast<double>(fleet.check_ins - fleet.early_check_ins));
  check_ins[1]->Increment(static_cast<double>(fleet.early_check_ins));
  const auto clients =
      SeriesOf(FamilyIn<prometheus::Gauge>(moment, "clients", "Clients that were seen lately."),
               "state", Scheduler::Presence::kStateNames);
  for (const Scheduler::Presence& client : readings.clients)
    clients.at(static_cast<size_t>(client.state))->Increment();

  MetricFamilies families = moment.Collect();
  std::ranges::move(series_->registry.Collect(), std::back_inserter(families));
  return families;
}

MetricFamilies Instruments::CollectRefusals() {
  return {series_->refusal_family.Collect().at(0), series_->identity_family.Collect().at(0)};
}

}  // namespace fedpress
