#ifndef FEDPRESS_SERVER_UPLOAD_DESK_H_
#define FEDPRESS_SERVER_UPLOAD_DESK_H_

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "server/upload.h"

namespace fedpress {

class UploadDesk;

// One stream's turn at an upload. A later stream of the same update takes over, even if this one
// has not noticed yet that its connection is dead.
class UploadTurn {
 public:
  // The steps of Upload. They fail with kUnavailable once another stream has taken over.
  Upload::Step Begin();
  Upload::Step Add(ByteView frame);

  // For a stream that the client ended, with no verdict: drops the upload and says what is missing.
  Status Incomplete();

  // How many chunks the server had when Begin returned.
  uint64_t chunks_held() const { return chunks_held_; }

 private:
  friend class UploadDesk;

  struct Shared {
    std::mutex mutex;
    std::unique_ptr<Upload> upload;  // Null after a verdict or a refusal.
    uint64_t turn = 0;
  };

  UploadTurn(std::shared_ptr<Shared> shared, std::unique_ptr<Upload> fresh)
      : shared_(std::move(shared)), fresh_(std::move(fresh)) {}

  Upload::Step DropIfOver(Upload::Step step);

  std::shared_ptr<Shared> shared_;
  std::unique_ptr<Upload> fresh_;
  uint64_t turn_ = 0;
  uint64_t chunks_held_ = 0;
};

// Keeps each client's unfinished upload, so that a broken one continues where it stopped.
// Thread-safe.
class UploadDesk {
 public:
  // `fresh` is used unless the desk has part of the same update.
  UploadTurn TakeTurn(const std::string& client, std::unique_ptr<Upload> fresh);

  // Drops what is kept for other versions than these. Streams under way are not disturbed.
  void KeepOnly(const std::set<uint64_t>& versions);

 private:
  void DropIdle();

  std::mutex mutex_;
  size_t next_sweep_at_ = 0;
  std::map<std::pair<uint64_t, std::string>, std::shared_ptr<UploadTurn::Shared>>
      uploads_;  // By version and client.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_UPLOAD_DESK_H_
