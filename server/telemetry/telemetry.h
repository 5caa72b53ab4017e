#ifndef FEDPRESS_SERVER_TELEMETRY_TELEMETRY_H_
#define FEDPRESS_SERVER_TELEMETRY_TELEMETRY_H_

#include <ctime>
#include <deque>
#include <memory>
#include <string>
#include <utility>

#include "core/mutex.h"
#include "server/telemetry/instruments.h"

namespace spdlog {
class logger;
}

namespace fedpress {

// The traffic since the last commit. Thread-safe.
class TrafficMeter {
 public:
  void Count(const Traffic& more) {
    const MutexLock lock(mutex_);
    traffic_ += more;
  }

  // Subtracts what Read gave, once a commit has recorded it.
  void Deduct(const Traffic& recorded) {
    Count({-recorded.up, -recorded.down, -recorded.uncompressed_up, -recorded.uncompressed_down});
  }

  Traffic Read() {
    const MutexLock lock(mutex_);
    return traffic_;
  }

 private:
  Mutex mutex_;
  Traffic traffic_ FEDPRESS_GUARDED_BY(mutex_);
};

struct Refusal {
  RefusalReason reason = RefusalReason::kInternal;
  std::string what;  // As in "an update".
  std::string who;
  std::string why;
  std::time_t at = 0;  // Of the latest, if it came several times.
  uint64_t times = 1;
};

// Where a job tells what happens: its log, its metrics, its traffic and its latest refusals.
// Thread-safe.
class Telemetry {
 public:
  static constexpr size_t kRefusalsKept = 30;

  Telemetry(std::shared_ptr<spdlog::logger> log, const CodecRegistry& codecs)
      : log_(std::move(log)), instruments_(codecs) {}

  spdlog::logger& log() { return *log_; }
  Instruments& instruments() { return instruments_; }
  TrafficMeter& traffic() { return traffic_; }

  void NoteRefusal(Refusal refusal);
  std::deque<Refusal> refusals();  // Newest first.

 private:
  const std::shared_ptr<spdlog::logger> log_;
  Instruments instruments_;
  TrafficMeter traffic_;

  Mutex mutex_;
  std::deque<Refusal> refusals_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TELEMETRY_TELEMETRY_H_
