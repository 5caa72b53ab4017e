#ifndef FEDPRESS_SERVER_MONITOR_ACTIVITY_H_
#define FEDPRESS_SERVER_MONITOR_ACTIVITY_H_

#include <cstdint>
#include <ctime>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "server/monitor/instruments.h"
#include "server/negotiator.h"

namespace fedpress {

// What a running server has seen lately, for the dashboard and the metrics. Thread-safe.
class Activity {
 public:
  static constexpr size_t kRefusalsKept = 30;

  struct Refusal {
    RefusalReason reason = RefusalReason::kInternal;
    std::string what;  // As in "an update".
    std::string who;
    std::string why;
    std::time_t at = 0;  // Of the latest, if it came several times.
    uint64_t times = 1;
  };

  // Of one set of negotiated codecs.
  struct Usage {
    std::shared_ptr<const Terms> terms;
    uint64_t tasks = 0;
    std::vector<uint64_t> upload_bytes;  // Of the latest update, by position in the manifest.
  };

  explicit Activity(const CodecRegistry& codecs) : instruments_(codecs) {}

  Instruments& instruments() { return instruments_; }

  void NoteRefusal(Refusal refusal);
  void NoteTask(const std::shared_ptr<const Terms>& terms);
  void NoteUpload(const std::shared_ptr<const Terms>& terms, std::vector<uint64_t> bytes);

  std::deque<Refusal> refusals();  // Newest first.
  Usage MostUsed();                // Without terms, before the first task.

 private:
  Usage& UsageOf(const std::shared_ptr<const Terms>& terms);

  Instruments instruments_;
  std::mutex mutex_;
  std::deque<Refusal> refusals_;
  std::map<uint64_t, Usage> usage_;  // By manifest id.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_ACTIVITY_H_
