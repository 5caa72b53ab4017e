// How the limit on open files is shared out, so that no port can take what the job needs.

#ifndef FEDPRESS_SERVER_SYSTEM_FILE_BUDGET_H_
#define FEDPRESS_SERVER_SYSTEM_FILE_BUDGET_H_

#include <sys/resource.h>

#include <algorithm>
#include <cstddef>

namespace fedpress {

inline size_t OpenFileLimit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

// The monitor's port may have this many connections. As many again may be let in past the job's own
// limit, to be told why they are refused.
inline size_t SpareConnections() { return std::clamp<size_t>(OpenFileLimit() / 16, 4, 64); }

// What those and the server's own files leave for clients' connections and updates.
inline size_t FilesForClients() {
  const size_t limit = std::max<size_t>(OpenFileLimit(), 32);
  const size_t own_files = std::min<size_t>(limit / 2, 96);
  return limit - own_files - 2 * SpareConnections();
}

// How many updates the fold may keep open; and half as many broken uploads may wait for their
// clients. Both come out of the share for clients' updates.
inline size_t FilesForUpdates() { return FilesForClients() / 4; }

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SYSTEM_FILE_BUDGET_H_
