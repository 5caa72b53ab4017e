// fedpress revoke

#include <chrono>
#include <thread>

#include "cli/commands.h"
#include "core/errors.h"
#include "server/identity/revocations.h"
#include "server/job/job_config.h"

namespace fedpress::cli {

Status Run(const RevokeArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, ReadJobFile(arguments.job_file));
  if (arguments.names.empty() && arguments.fingerprints.empty())
    return InvalidArgument("expected a client's name, or --certificate");
  if (config.insecure)
    return FailedPrecondition("the job runs without TLS, so anyone may use any name");
  RETURN_IF_ERROR(Revocations::Add(config.tls.revoked, arguments.names, arguments.fingerprints,
                                   std::time(nullptr)));
  // By then a running server has read the file, and a new certificate counts as issued later.
  std::this_thread::sleep_for(std::chrono::milliseconds(1100));
  fmt::print("Revoked, in {}. Updates that were accepted before stay in the model.\n",
             config.tls.revoked.string());
  return {};
}

}  // namespace fedpress::cli
