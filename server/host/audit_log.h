#ifndef FEDPRESS_SERVER_HOST_AUDIT_LOG_H_
#define FEDPRESS_SERVER_HOST_AUDIT_LOG_H_

#include <string>

#include "server/config/host_config.h"

namespace fedpress {

struct AuditEntry {
  std::string who;          // An admin's name, a user of this machine, or "SIGHUP".
  std::string certificate;  // The admin's fingerprint, under TLS.
  std::string from;         // The admin's address.
  std::string action;
  std::string job;
  std::string detail;
  std::string failure;
};

// Adds a line of JSON to the state folder's audit log, and syncs it. Processes may do so at once.
Status AppendToAuditLog(const HostConfig& host, const AuditEntry& entry);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_AUDIT_LOG_H_
