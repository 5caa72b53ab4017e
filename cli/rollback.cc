// fedpress rollback

#include "cli/admin_connection.h"
#include "cli/commands.h"
#include "core/errors.h"
#include "server/config/job_config.h"
#include "server/storage/store.h"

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
    const auto charge = [&](const PrivacySpent& spent, uint32_t rounds) {
      return config.privacy.Charged(spent, spent.rounds_charged + rounds);
    };
    ASSIGN_OR_RETURN(done, Store::RollBackAtRest(config.state_dir, arguments.round, charge));
  } else {
    RETURN_IF_ERROR(called);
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
