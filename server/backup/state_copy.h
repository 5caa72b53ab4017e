#ifndef FEDPRESS_SERVER_BACKUP_STATE_COPY_H_
#define FEDPRESS_SERVER_BACKUP_STATE_COPY_H_

#include <optional>

#include "server/backup/backup_folder.h"

namespace fedpress {

// Copies one job's state folder as of its newest commit, checking each file against its hash. A
// server may go on committing and pruning meanwhile. The open round's updates are left out. Returns
// the round, or nothing if the job has never been started.
Result<std::optional<uint32_t>> CopyState(const Path& folder, const Path& name,
                                          BackupFolder& backup);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_BACKUP_STATE_COPY_H_
