#ifndef FEDPRESS_SERVER_TELEMETRY_INSTRUMENTS_H_
#define FEDPRESS_SERVER_TELEMETRY_INSTRUMENTS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <prometheus/metric_family.h>

#include "core/bytes.h"
#include "fedpress/codec_registry.h"
#include "server/scheduling/scheduler.h"
#include "server/storage/records.h"

namespace fedpress {

using MetricFamilies = std::vector<prometheus::MetricFamily>;

enum class Flow : uint8_t { kDown, kUp };
enum class Phase : uint8_t { kWaiting, kTraining, kAggregating, kCommitting, kEvaluating };

// Why a call or an update was turned down.
enum class RefusalReason : uint8_t {
  kInvalid,
  kDamaged,
  kIneligible,
  kForbidden,
  kUnauthenticated,
  kLimit,
  kDisk,
  kTooLate,
  kDuplicate,
  kOutdated,
  kInternal
};
RefusalReason ReasonOf(const Status& refusal);
std::string_view NameOf(RefusalReason reason);

// What is read at the moment of a scrape.
struct Readings {
  LiveStatus live;
  std::vector<Scheduler::Presence> clients;
  uint64_t spool_bytes = 0;
  size_t relays = 0;
  Scheduler::Fleet fleet;
};

// A job's Prometheus metrics. Every series exists from the start, and no label comes from a client.
// Thread-safe.
class Instruments {
 public:
  explicit Instruments(const CodecRegistry& codecs);
  ~Instruments();

  // `records` have been verified, or were made here.
  void CountRecords(Flow flow, ByteView records);
  void CountPhase(Phase phase, std::chrono::duration<double> time);
  void CountRound(const RoundRecord& record);
  void CountEvaluation(const Evaluation& evaluation);
  void CountFailedAttempt();
  void CountRefusal(RefusalReason reason, std::string_view why);

  MetricFamilies Collect(const Readings& readings);
  MetricFamilies CollectRefusals();

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TELEMETRY_INSTRUMENTS_H_
