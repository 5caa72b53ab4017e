#ifndef FEDPRESS_SERVER_PUBLISHING_PUBLISHER_H_
#define FEDPRESS_SERVER_PUBLISHING_PUBLISHER_H_

#include <atomic>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/mutex.h"
#include "server/auth/certificates.h"
#include "server/config/job_config.h"
#include "server/modes/open_round.h"
#include "server/publishing/exact_model.h"
#include "server/publishing/model_source.h"
#include "server/storage/published_folder.h"
#include "server/storage/store.h"

namespace spdlog {
class logger;
}

namespace fedpress {

// Publishes a job's model: it keeps the one that the job file asks for, hashes it and signs. All
// that happens only when someone asks, so a job whose model nobody fetches pays nothing.
class Publisher final : public ModelSource {
 public:
  // All must outlive this.
  Publisher(const JobConfig& config, const Store& store, const CurrentRound& current,
            ThreadPool& pool, spdlog::logger& log)
      : config_(config), store_(store), current_(current), pool_(pool), log_(log) {}

  // An admin's choice, which lasts until the next.
  Status Pick(uint32_t round);

  uint64_t generation() const override;
  Result<SharedCatalogue> ReadCatalogue(const SharedCatalogue& held) override;
  Result<Mapping> ReadRecords(const WantedTensor& tensor) override;

 private:
  bool IsFinished() const { return current_.Get()->kind == OpenRound::Kind::kFinished; }

  Status LoadOnce() FEDPRESS_REQUIRES(mutex_);
  Result<ExactModel> Open(const StoredFile& master) const;
  Result<ExactModel> OpenFirstModel() const;
  Status Publish(const Checkpoint& model) FEDPRESS_REQUIRES(mutex_);
  Status Save(PublishedRecord record) FEDPRESS_REQUIRES(mutex_);
  Result<SharedCatalogue> Sign(const Identity& signer) FEDPRESS_REQUIRES(mutex_);
  std::vector<const ExactModel*> Masters() const FEDPRESS_REQUIRES(mutex_);

  const JobConfig& config_;
  const Store& store_;
  const CurrentRound& current_;
  ThreadPool& pool_;
  spdlog::logger& log_;
  const PublishedFolder folder_{config_.state_dir};
  std::atomic<uint64_t> picks_ = 0;

  Mutex mutex_;  // It is held while models are read, so no request's own thread may take it.
  PublishedRecord record_ FEDPRESS_GUARDED_BY(mutex_);
  std::optional<ExactModel> frozen_ FEDPRESS_GUARDED_BY(mutex_);        // Once it is loaded.
  std::optional<ExactModel> first_ FEDPRESS_GUARDED_BY(mutex_);         // Apps may have shipped it.
  std::map<std::string, ExactModel> kept_ FEDPRESS_GUARDED_BY(mutex_);  // By their files' hashes.
  SharedCatalogue signed_ FEDPRESS_GUARDED_BY(mutex_);  // Null if the record has changed since.
  std::string signed_by_ FEDPRESS_GUARDED_BY(mutex_);
  int64_t signed_at_ms_ FEDPRESS_GUARDED_BY(mutex_) = 0;  // By the clock, which may go back.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PUBLISHING_PUBLISHER_H_
