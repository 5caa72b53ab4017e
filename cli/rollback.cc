// fedpress rollback

#include "cli/admin_connection.h"
#include "cli/commands.h"
#include "core/errors.h"
#include "server/job/job_config.h"
#include "server/store/store.h"

namespace fedpress::cli {

Status Run(const RollbackArguments& arguments) {
  v1::RollBackRequest request;
  request.set_round(arguments.round);
  v1::RollBackResponse response;
  const Status called =
      CallAsAdmin(arguments, [&](v1::Admin::Stub& stub, grpc::ClientContext& context) {
        return stub.RollBack(&context, request, &response);
      });
  Rollback done{.number = response.number(), .from_round = response.from_round()};
  if (called.code() == StatusCode::kNotFound) {
    ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
    ASSIGN_OR_RETURN(done, Store::RollBackAtRest(config.state_dir, arguments.round));
  } else {
    RETURN_IF_ERROR(called);
  }
  fmt::print(
      "Rolled back from round {} to round {}. `fedpress export --before-rollback {}` reaches the "
      "models that it replaced.\n",
      done.from_round, arguments.round, done.number);
  return {};
}

}  // namespace fedpress::cli
