// The one way by which an update gets into a round, from a client or from a relay, and whatever
// carried it: admit, verify, sync, acknowledge.

#ifndef FEDPRESS_SERVER_API_UPLOAD_GATE_H_
#define FEDPRESS_SERVER_API_UPLOAD_GATE_H_

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/mutex.h"
#include "server/api/caller.h"
#include "server/auth/task_tokens.h"
#include "server/job/relay_hub.h"
#include "server/job/round_driver.h"
#include "server/transfer/downloads.h"

namespace fedpress {

struct UploadRequest {
  uint64_t manifest_id = 0;
  uint64_t update_id = 0;
  Report report;
  double clip_vote = 0;
  std::vector<uint32_t> masked_tallies;
  double sent_share = 0;
};

// What each step of an upload gives: a verdict, which ends the upload; nothing, if more frames are
// due; or a failure. Short of being accepted, an update leaves no trace.
using UploadStep = Result<std::optional<Verdict>>;

// What the server has of an update.
struct UploadProgress {
  uint64_t chunks = 0;
  uint64_t bytes = 0;
};

class Upload;

// One stream of an upload. A later stream of the same update takes over, even if this one has not
// noticed yet that its connection is dead; its steps then fail with kUnavailable. Each step may
// wait for the disk. Not thread-safe.
class UploadStream {
 public:
  UploadStep Begin();
  UploadStep Add(ByteView frame);

  // For a stream that the client ended, with no verdict: drops the upload and says what is missing.
  Status Incomplete();

  // As of this stream's last step.
  const UploadProgress& progress() const { return progress_; }

 private:
  friend class UploadGate;

  // What a client's streams on one version share.
  struct Slot {
    Mutex mutex;
    std::shared_ptr<Upload> upload
        FEDPRESS_GUARDED_BY(mutex);  // Null after a verdict or a refusal.
    uint64_t newest_stream FEDPRESS_GUARDED_BY(mutex) = 0;
  };

  UploadStream(std::shared_ptr<Slot> slot, std::shared_ptr<Upload> fresh)
      : slot_(std::move(slot)), fresh_(std::move(fresh)) {}

  bool TakeOver(uint64_t update_id);
  UploadStep DropIfOver(UploadStep step) FEDPRESS_REQUIRES(slot_->mutex);

  std::shared_ptr<Slot> slot_;
  std::shared_ptr<Upload> fresh_;
  uint64_t number_ = 0;
  UploadProgress progress_;
};

// It keeps each client's unfinished upload, so that a broken one continues where it stopped, also
// in the server's next run. Thread-safe.
class UploadGate {
 public:
  // All must outlive this.
  UploadGate(const TaskTokens& tokens, const CurrentRound& current, const RoundModes& modes,
             Scheduler& scheduler, RelayHub& relays, Downloads& downloads, Store& store,
             RoundDriver& driver, Telemetry& telemetry)
      : tokens_(tokens),
        current_(current),
        modes_(modes),
        scheduler_(scheduler),
        relays_(relays),
        downloads_(downloads),
        store_(store),
        driver_(driver),
        telemetry_(telemetry) {}
  ~UploadGate();

  // Whether Open would have to encode for a client with these capabilities.
  bool MustEncodeFor(std::string_view capabilities) {
    return !downloads_.HasEncodedFrozenFor(capabilities);
  }

  Result<UploadStream> Open(const Caller& caller, UploadRequest request);

  // A further stream, which has begun, of an upload that is open in this run; or nothing. It is for
  // a transport whose every request is a stream of its own.
  Result<std::optional<UploadStream>> Rejoin(const Caller& caller, uint64_t update_id);

  // Drops what is kept for other versions than these. Streams under way are not disturbed.
  void KeepOnly(const std::set<uint64_t>& versions);

 private:
  friend class Upload;

  Result<std::shared_ptr<Upload>> AdmitUpdate(const Caller& client, uint64_t version,
                                              UploadRequest request);
  std::shared_ptr<Upload> AdmitSum(const Caller& relay, uint64_t assignment, uint64_t instance);
  void DropIdle() FEDPRESS_REQUIRES(mutex_);

  const TaskTokens& tokens_;
  const CurrentRound& current_;
  const RoundModes& modes_;
  Scheduler& scheduler_;
  RelayHub& relays_;
  Downloads& downloads_;
  Store& store_;
  RoundDriver& driver_;
  Telemetry& telemetry_;

  Mutex mutex_;
  size_t next_sweep_at_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  // By version and client.
  std::map<std::pair<uint64_t, std::string>, std::shared_ptr<UploadStream::Slot>> slots_
      FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_API_UPLOAD_GATE_H_
