#ifndef FEDPRESS_CLI_ENROLL_OPTIONS_H_
#define FEDPRESS_CLI_ENROLL_OPTIONS_H_

#include "cli/commands.h"
#include "fedpress/client.h"
#include "server/config/job_config.h"

namespace fedpress::cli {

// What all the files of one `fedpress enroll` or `invite` have: where clients dial, and whom they
// trust.
Result<ClientOptions> CommonOptions(const EnrollArguments& arguments, const JobConfig& config);

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_ENROLL_OPTIONS_H_
