#include "server/host/audit_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>
#include <system_error>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/text.h"
#include "server/host/submissions.h"

namespace fedpress {
namespace {

std::string LineOf(const AuditEntry& entry) {
  nlohmann::ordered_json line = {{"time", UtcText(std::time(nullptr))}};
  for (const auto& [key, value] : {std::pair{"who", &entry.who},
                                   {"certificate", &entry.certificate},
                                   {"from", &entry.from},
                                   {"action", &entry.action},
                                   {"job", &entry.job},
                                   {"detail", &entry.detail},
                                   {"failure", &entry.failure}}) {
    if (!value->empty()) line[key] = *value;
  }
  return line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

// A full disk or a power cut may have left half a line, which must not spoil the next.
bool EndsInMidLine(int file) {
  const off_t size = ::lseek(file, 0, SEEK_END);
  char last = '\n';
  return size > 0 && ::pread(file, &last, 1, size - 1) == 1 && last != '\n';
}

}  // namespace

// The file is opened for each line, so it can be moved away at any time.
Status AppendToAuditLog(const HostConfig& host, const AuditEntry& entry) {
  const Path path = HostFolder(host) / "audit.jsonl";
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  const int file = ::open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0640);
  bool is_written = file >= 0;
  if (is_written) {
    const std::string line = (EndsInMidLine(file) ? "\n" : "") + LineOf(entry);
    errno = ENOSPC;  // What a short write means.
    is_written = ::write(file, line.data(), line.size()) == std::ssize(line) && ::fsync(file) == 0;
  }
  const int error = errno;
  if (file >= 0) ::close(file);
  if (!is_written)
    return IoError("cannot write {}: {}", path.string(), std::generic_category().message(error));
  for (const Path& made : {path, path.parent_path()}) MatchOwner(made, host.state_dir);
  return SyncDirectory(path.parent_path());
}

}  // namespace fedpress
