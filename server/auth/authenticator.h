#ifndef FEDPRESS_SERVER_AUTH_AUTHENTICATOR_H_
#define FEDPRESS_SERVER_AUTH_AUTHENTICATOR_H_

#include <atomic>
#include <ctime>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/mutex.h"
#include "server/auth/certificates.h"
#include "server/auth/live_revocations.h"
#include "server/auth/tls_config.h"

namespace fedpress {

enum class Rights : uint8_t { kClient, kAdmin, kRelay };

// Who a caller is.
struct Credential {
  std::string name;
  std::string fingerprint;  // Empty without TLS.
  Rights rights = Rights::kClient;
  std::optional<std::time_t> issued;  // Known only if the job's own authority signed it.
  std::time_t expires = 0;
  std::string twin_fingerprint;                 // See TwinFingerprint().
  std::map<std::string, std::string> verified;  // Attributes that it was granted at enrolment.
};

// Says whose a certificate is, by the job's TLS files as they are now. Thread-safe.
class Authenticator {
 public:
  // What a TLS handshake needs.
  struct Material {
    Identity server;
    std::string authorities;
  };

  // `config` must outlive this. Both reloads must succeed before anything else is called.
  explicit Authenticator(const TlsConfig& config)
      : config_(config), revocation_file_(config.revoked) {}

  // Reads the files again if one has changed, and then returns the material. After a failure, as
  // while only one of a key and its certificate is replaced, the earlier contents stay in force.
  // For one thread.
  Result<std::optional<Material>> Reload();

  // The same for the revocations, which no mistake in another file holds up. Returns their number,
  // if they have changed.
  Result<std::optional<size_t>> ReloadRevocations();

  // What is in force, for relays to enforce too. The first has the PEM text of tls.ca, and then of
  // each tls.client's; the second is a file of revocations.
  std::vector<std::string> Authorities() const;
  std::string RevocationsAsToml() const;
  uint64_t changes() const { return changes_; }  // Grows whenever one of the two changes.

  // What the log should say about the files and the callers, since the last call.
  std::vector<std::string> TakeWarnings();

  // For the chain of a caller that has proved to hold its key. Fails with kUnauthenticated.
  Result<Credential> Identify(const std::string& chain);

  // Fails once the certificate is revoked or has expired.
  Status CheckStillValid(const Credential& credential) const;

 private:
  struct Trust;

  Result<Material> ReadMaterial();
  Result<Credential> Examine(const std::string& chain, const Trust& trust) const;
  void SettleSpelling(std::string& name) FEDPRESS_REQUIRES(mutex_);
  void WarnOfNearMiss(const std::string& name) FEDPRESS_REQUIRES(mutex_);

  const TlsConfig& config_;
  std::string signature_;  // Of the files as they were last read.
  LiveRevocations revocation_file_;
  std::atomic<uint64_t> changes_ = 0;

  mutable Mutex mutex_;
  std::shared_ptr<const Trust> trust_ FEDPRESS_GUARDED_BY(mutex_);
  Revocations revocations_ FEDPRESS_GUARDED_BY(mutex_);
  // By the hash of their chain, since parsing one takes a while.
  std::unordered_map<std::string, Credential> known_ FEDPRESS_GUARDED_BY(mutex_);
  // The first spelling of each name, by its composed form.
  std::unordered_map<std::string, std::string> spellings_ FEDPRESS_GUARDED_BY(mutex_);
  std::set<std::string> compared_ FEDPRESS_GUARDED_BY(mutex_);  // Checked for near misses.
  std::vector<std::string> warnings_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_AUTHENTICATOR_H_
