#ifndef FEDPRESS_CLI_IDENTITY_FILES_H_
#define FEDPRESS_CLI_IDENTITY_FILES_H_

#include "server/auth/certificates.h"
#include "server/config/job_config.h"

namespace fedpress::cli {

// Replaces both files or, if the disk is full, neither. Only the server's user can read the key.
Status WriteServersIdentity(const Identity& identity, const Path& certificate_file,
                            const Path& key_file, const JobConfig& config);

// Makes the intermediate authority, or replaces it. It needs the key of the job's authority.
Status WriteEnrolmentAuthority(const JobConfig& config);

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_IDENTITY_FILES_H_
