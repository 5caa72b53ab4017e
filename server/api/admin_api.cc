#include "server/api/admin_api.h"

#include <spdlog/logger.h>

#include "core/errors.h"

namespace fedpress {

Status AdminApi::CheckIsRoot() const {
  return roll_back_ ? Status() : FailedPrecondition("this is a relay; ask its root");
}

Status AdminApi::SetPaused(bool paused) {
  RETURN_IF_ERROR(CheckIsRoot());
  RETURN_IF_ERROR(store_.SetPaused(paused));
  scheduler_.SetPaused(paused);
  log_.info(paused ? "an admin has paused the job" : "an admin has resumed the job");
  return {};
}

Result<Rollback> AdminApi::RollBack(uint32_t round) {
  RETURN_IF_ERROR(CheckIsRoot());
  ASSIGN_OR_RETURN(Rollback done, roll_back_(round));
  log_.warn("an admin has rolled the job back from round {} to round {}", done.from_round, round);
  return done;
}

Status AdminApi::Publish(uint32_t round) {
  RETURN_IF_ERROR(CheckIsRoot());
  return publisher_.Pick(round);
}

}  // namespace fedpress
