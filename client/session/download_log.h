#ifndef FEDPRESS_CLIENT_SESSION_DOWNLOAD_LOG_H_
#define FEDPRESS_CLIENT_SESSION_DOWNLOAD_LOG_H_

#include <functional>
#include <optional>
#include <string>

#include "client/session/state_folder.h"
#include "proto/federation.pb.h"

namespace fedpress::internal {

// The chunk records of the download under way, in the state folder, so that the app's next run can
// go on from there. Once it is whole, it becomes the held model's file, so no byte is written
// twice. Until then it is not synced: what a crash damages fails its checksum, and is fetched
// again.
class DownloadLog {
 public:
  // What the download is, and what it builds on.
  struct Start {
    v1::DownloadRequest request;
    v1::DownloadHeader header;
  };

  // `folder` must outlive this.
  explicit DownloadLog(const StateFolder& folder) : folder_(folder) {}

  // Replaces any earlier log. The count includes this download's patches.
  void Begin(Start start, uint64_t patches_in_a_row);
  bool is_open() const { return writer_.next().file != nullptr; }

  // Where the record is, unless there is no folder or the disk has failed.
  std::optional<FieldPlace> Add(ByteView record);

  // Ends the records, lets `write` add fields, and makes the log the job's file of this name.
  void KeepAs(const std::string& name, const std::function<void(StateWriter&)>& write);
  void Drop();

  // The size of the log, if it is of a download of this version.
  uint64_t BytesOf(uint64_t version) const;

  // Hands an earlier run's log to `begin` and then to `take`, until one of them returns false. If
  // the first has accepted it, the log goes on after the last record that was taken.
  void Replay(const std::function<bool(const Start&)>& begin,
              const std::function<bool(ByteView, const FieldPlace&)>& take);

 private:
  const StateFolder& folder_;
  StateWriter writer_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_DOWNLOAD_LOG_H_
