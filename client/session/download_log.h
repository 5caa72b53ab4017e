#ifndef FEDPRESS_CLIENT_SESSION_DOWNLOAD_LOG_H_
#define FEDPRESS_CLIENT_SESSION_DOWNLOAD_LOG_H_

#include <functional>
#include <optional>
#include <string_view>

#include "client/session/state_folder.h"
#include "proto/federation.pb.h"

namespace fedpress::internal {

// The frames of the download under way, in the state folder, so that the app's next run can go on
// from there. It is never synced: what a crash damages fails its checksum, and is fetched again.
class DownloadLog {
 public:
  // What the download is, and what it builds on.
  struct Start {
    v1::DownloadRequest request;
    v1::DownloadHeader header;
  };

  // `folder` must outlive this.
  explicit DownloadLog(const StateFolder& folder) : folder_(folder) {}

  // Replaces any earlier log. A download of a single frame gets none.
  void Begin(Start start);
  bool is_open() const { return writer_.has_value(); }
  void Add(ByteView frame);
  void Drop();

  // The size of the log, if it is of a download of this version.
  uint64_t BytesOf(uint64_t version) const;

  // Hands an earlier run's log to `begin` and then to `take`, until one of them returns false. If
  // the first has accepted it, the log goes on after the last frame that was taken.
  void Replay(const std::function<bool(const Start&)>& begin,
              const std::function<bool(ByteView)>& take);

 private:
  const StateFolder& folder_;
  std::optional<File> file_;
  std::optional<StateWriter> writer_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_DOWNLOAD_LOG_H_
