#ifndef FEDPRESS_SERVER_PUBLISHING_PUBLISHED_CACHE_H_
#define FEDPRESS_SERVER_PUBLISHING_PUBLISHED_CACHE_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/mutex.h"
#include "server/publishing/model_source.h"
#include "server/system/clock.h"
#include "server/system/executor.h"

namespace spdlog {
class logger;
}

namespace fedpress {

// What a server has of the published model, made or fetched once for all its clients. No call
// waits: one that misses is answered from the encoder's thread, and any other at once. Thread-safe.
class PublishedCache {
 public:
  using CatalogueReply = std::function<void(Result<SharedCatalogue>)>;
  using RecordsReply = std::function<void(Result<std::vector<Mapping>>)>;

  // All must outlive this. `tensors` is how many the job has.
  PublishedCache(ModelSource& source, size_t tensors, Executor& executor, Clock& clock,
                 spdlog::logger& log)
      : source_(source), tensors_(tensors), executor_(executor), clock_(clock), log_(log) {}

  void GetCatalogue(const CatalogueReply& reply);

  // The chunk records of each tensor; whole if its base is none that is kept. Fails with kNotFound
  // if a tensor itself is not kept.
  void GetRecords(std::vector<WantedTensor> wanted, const RecordsReply& reply);

 private:
  struct Request {
    std::vector<WantedTensor> wanted;
    RecordsReply reply;
    std::vector<Mapping> records;  // Of the first of them.
  };

  std::optional<Result<SharedCatalogue>> FreshCatalogue() const;
  Result<SharedCatalogue> Refresh();
  bool IsKept(const Catalogue& catalogue, uint32_t position, uint64_t id) const;
  bool TakeCached(Request& request) const;
  void Continue(const std::shared_ptr<Request>& request);
  Status ReadNext(Request& request);
  Status ForClients(const Status& failure) FEDPRESS_REQUIRES(reading_);

  ModelSource& source_;
  const size_t tensors_;
  Executor& executor_;
  Clock& clock_;
  spdlog::logger& log_;

  Mutex reading_;  // Held while the source works, so that it does nothing twice.
  std::string last_failure_ FEDPRESS_GUARDED_BY(reading_);

  mutable Mutex mutex_;
  Result<SharedCatalogue> catalogue_ FEDPRESS_GUARDED_BY(mutex_) = SharedCatalogue();
  std::optional<uint64_t> generation_ FEDPRESS_GUARDED_BY(mutex_);  // The source's, for that.
  Time read_at_ FEDPRESS_GUARDED_BY(mutex_);
  std::map<WantedTensor, Mapping> records_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PUBLISHING_PUBLISHED_CACHE_H_
