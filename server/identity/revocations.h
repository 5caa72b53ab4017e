#ifndef FEDPRESS_SERVER_IDENTITY_REVOCATIONS_H_
#define FEDPRESS_SERVER_IDENTITY_REVOCATIONS_H_

#include <ctime>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/file.h"

namespace fedpress {

// The file that `fedpress revoke` adds to, and a running server reads again and again.
class Revocations {
 public:
  // A file that does not exist revokes nothing.
  static Result<Revocations> Read(const Path& path);

  // Revokes certificates by fingerprint, and whatever the names have been issued up to `now`.
  static Status Add(const Path& path, const std::vector<std::string>& names,
                    const std::vector<std::string>& fingerprints, std::time_t now);

  // `issued` is known only for the job's own authority. An outside one renews certificates without
  // asking, so there a revoked name stays revoked.
  bool Covers(const std::string& name, const std::string& fingerprint,

              std::optional<std::time_t> issued) const;

  size_t size() const { return names_.size() + fingerprints_.size(); }

 private:
  std::map<std::string, std::time_t> names_;
  std::set<std::string> fingerprints_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_IDENTITY_REVOCATIONS_H_
