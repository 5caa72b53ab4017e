#ifndef FEDPRESS_SERVER_AUTH_REVOCATIONS_H_
#define FEDPRESS_SERVER_AUTH_REVOCATIONS_H_

#include <ctime>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/file.h"

namespace fedpress {

struct RevocationReading;

// The list that `fedpress revoke` adds to. People edit its file too.
class Revocations {
 public:
  static RevocationReading Read(const Path& path);

  struct Additions {
    std::vector<std::string> names;  // Whatever they have been issued so far.
    std::vector<std::string> fingerprints;
    std::vector<std::string> invitations;  // By id.
    bool with_devices = false;             // Also those that have enrolled by these.
  };

  // Changes nothing unless a server could read the result.
  static Status Add(const Path& path, const Additions& additions, std::time_t now);

  // An invitation and its devices are held as fingerprints that no certificate has. So ToToml()
  // gives nothing that a relay of version 0.1 could not read.
  static std::string FingerprintOfInvitation(const std::string& id);
  static std::string FingerprintOfDevices(const std::string& invitation);

  // `issued` is known only for the job's own authority. An outside one renews certificates without
  // asking, so there a revoked name stays revoked.
  bool CoversName(const std::string& name, std::optional<std::time_t> issued) const;
  bool CoversCertificate(const std::string& fingerprint) const;

  // A revoked name that may be a slip for `name`, which is not on the list itself.
  std::optional<std::string> NearMissFor(const std::string& name) const;

  void Merge(const Revocations& other);
  // The names and certificates that `other` does not mention.
  Revocations Without(const Revocations& other) const;

  // As a file. It spells each name in every form, for relays that compare them byte by byte.
  std::string ToToml() const;

  size_t size() const { return names_.size() + fingerprints_.size(); }
  bool operator==(const Revocations&) const = default;

 private:
  struct Name {
    bool operator==(const Name&) const = default;

    std::time_t issued_until = 0;
    std::set<std::string> spellings;
  };

  static RevocationReading Parse(const std::string& text, const Path& path);
  void AddName(const std::string& spelling, std::time_t issued_until);

  std::map<std::string, Name> names_;                 // By composed form.
  std::map<std::string, std::string> by_rough_name_;  // A key of `names_`, by RoughName().
  std::set<std::string> fingerprints_;
};

// The result of reading a file of revocations.
struct RevocationReading {
  Revocations list;  // After a failure, the entries that could be understood.
  Status status;
  bool is_absent = false;  // The file does not exist, which is no failure.
  std::vector<std::string> warnings;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_REVOCATIONS_H_
