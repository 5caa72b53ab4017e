#ifndef FEDPRESS_SERVER_API_PUBLISH_API_H_
#define FEDPRESS_SERVER_API_PUBLISH_API_H_

#include <string>

#include "server/api/caller.h"
#include "server/api/download.h"
#include "server/auth/task_tokens.h"
#include "server/config/job_config.h"
#include "server/job/round_driver.h"
#include "server/publishing/published_cache.h"

namespace fedpress {

struct PublishedOffer {
  SharedCatalogue catalogue;
  std::string token;  // For its download, and for no task's.
};

// What clients and relays ask about a job's published model. It needs no round, and takes no place
// in one. No call waits. Thread-safe.
class PublishApi {
 public:
  // All must outlive this.
  PublishApi(const JobConfig& config, const JobRecord& job, const TaskTokens& tokens,
             PublishedCache& cache, const RoundDriver& driver, Executor& executor,
             Telemetry& telemetry)
      : config_(config),
        job_(job),
        tokens_(tokens),
        cache_(cache),
        driver_(driver),
        executor_(executor),
        telemetry_(telemetry) {}

  // For a client that could also get the job's tasks.
  void Find(const Caller& caller, Reply<PublishedOffer> reply);

  // The download is `cancelled`, and has no frames, if the job no longer keeps those tensors.
  void OpenDownload(const Caller& caller, PublishedRequest request, Reply<Download> reply);

  // The calls of schema/published.fbs.
  void SendCatalogue(ByteView body, const Reply<std::string>& reply);
  void SendTensor(ByteView body, const Reply<std::string>& reply);

 private:
  Status CheckMayFetch(const Caller& caller) const;
  Status CheckRequest(const Caller& caller, const PublishedRequest& request) const;
  Download Pack(const PublishedRequest& request, const std::vector<Mapping>& records) const;

  const JobConfig& config_;
  const JobRecord& job_;
  const TaskTokens& tokens_;
  PublishedCache& cache_;
  const RoundDriver& driver_;
  Executor& executor_;
  Telemetry& telemetry_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_API_PUBLISH_API_H_
