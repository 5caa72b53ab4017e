#ifndef FEDPRESS_SERVER_API_ADMIN_API_H_
#define FEDPRESS_SERVER_API_ADMIN_API_H_

#include <functional>
#include <utility>

#include "server/publishing/publisher.h"
#include "server/scheduling/scheduler.h"
#include "server/storage/store.h"
#include "server/telemetry/telemetry.h"

namespace fedpress {

// What an admin asks of a job. Each call may wait for the disk. Thread-safe.
class AdminApi {
 public:
  using RollBackJob = std::function<Result<Rollback>(uint32_t round)>;

  // All must outlive this. On a relay there is no `roll_back`, and every call is refused.
  AdminApi(const Store& store, Scheduler& scheduler, Publisher& publisher, RollBackJob roll_back,
           spdlog::logger& log)
      : store_(store),
        scheduler_(scheduler),
        publisher_(publisher),
        roll_back_(std::move(roll_back)),
        log_(log) {}

  Status SetPaused(bool paused);
  Result<Rollback> RollBack(uint32_t round);

  // Publishes the model after this round, in a job whose publish.model is "picked".
  Status Publish(uint32_t round);

 private:
  Status CheckIsRoot() const;

  const Store& store_;
  Scheduler& scheduler_;
  Publisher& publisher_;
  const RollBackJob roll_back_;
  spdlog::logger& log_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_API_ADMIN_API_H_
