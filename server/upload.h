// One update on its way in: verified as it arrives, spooled, and then accepted.

#ifndef FEDPRESS_SERVER_UPLOAD_H_
#define FEDPRESS_SERVER_UPLOAD_H_

#include <memory>
#include <optional>
#include <string>

#include "compression/chunk_order.h"
#include "server/driver.h"
#include "server/monitor/activity.h"
#include "server/negotiator.h"
#include "server/round/lobby.h"
#include "server/store/spool.h"
#include "server/store/store.h"
#include "server/traffic_meter.h"

namespace fedpress {

enum class Verdict : uint8_t { kAccepted, kProvisional, kTooLate, kDuplicate, kOutdated };

// Every step may block on the disk. It gives a verdict, which ends the upload; or nothing, if more
// frames are due; or a failure. Short of kAccepted, an upload leaves no trace. Not thread-safe.
class Upload {
 public:
  using Step = Result<std::optional<Verdict>>;

  struct Context {
    Store& store;
    Lobby& lobby;
    TrafficMeter& traffic;
    Activity& activity;
    std::shared_ptr<const Terms> terms;
    bool is_evaluation;  // It then has no frames.
    Driver& driver;
    std::shared_ptr<const Manifest>
        side;  // For a masked update or a relay's sum, in place of `terms`.

    const Manifest& manifest() const { return side != nullptr ? *side : terms->manifest; }
  };

  Upload(Context context, uint64_t version, uint64_t manifest_id, Participant participant);

  // May be called again, by a stream that continues the upload.
  Step Begin();
  Step Add(ByteView frame);

  bool IsSameUpdate(const Upload& other) const {
    return version_ == other.version_ && manifest_id_ == other.manifest_id_ &&
           participant_.update_id == other.participant_.update_id;
  }
  uint64_t version() const { return version_; }
  uint64_t chunks_held() const { return order_.accepted(); }

  // For a stream that ended with no verdict: says what is missing.
  Status Incomplete() { return Noting(order_.CheckDone()).status(); }

 private:
  Step Open();
  Step Take(ByteView frame);
  Step Noting(Step step);
  Step Judge(const std::optional<Lobby::Prospect>& prospect) const;
  Status Verify(const ChunkRecord& record);
  Step StoreIfWhole();

  Context context_;
  uint64_t version_;
  uint64_t manifest_id_;
  Participant participant_;
  ChunkOrder order_;
  uint64_t bytes_taken_ = 0;
  std::vector<uint64_t> bytes_by_tensor_;
  std::optional<SpoolWriter> spool_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_UPLOAD_H_
