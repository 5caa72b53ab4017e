// fedpress rollback

#include "cli/admin_connection.h"
#include "cli/commands.h"
#include "core/errors.h"
#include "server/config/job_config.h"
#include "server/config/privacy_account.h"
#include "server/storage/store.h"

namespace fedpress::cli {

Status Run(const RollbackArguments& arguments) {
  v1::HostRequest request;
  request.mutable_roll_back()->set_round(arguments.round);
  const Result<v1::HostResponse> called = CallAsAdmin(arguments, request);
  Rollback done;
  if (called.status().code() == StatusCode::kNotFound) {
    ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadChosenJob());
    ASSIGN_OR_RETURN(
        done, Store::RollBackAtRest(config.state_dir, arguments.round, ChargedForUnrecorded));
    arguments.Audit("rollback", fmt::format("to round {}", arguments.round), config.name);
  } else {
    RETURN_IF_ERROR(called.status());
    done = {.number = called->rollback_number(), .from_round = called->round()};
  }
  if (done.number == 0) {
    fmt::print("The state folder points to round {} again, which is the newest.\n",
               arguments.round);
    return {};
  }
  fmt::print(
      "Rolled back from round {} to round {}. `fedpress export --before-rollback {}` reaches the "
      "models that it replaced.\n",
      done.from_round, arguments.round, done.number);
  return {};
}

}  // namespace fedpress::cli
