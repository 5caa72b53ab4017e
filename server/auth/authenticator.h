#ifndef FEDPRESS_SERVER_AUTH_AUTHENTICATOR_H_
#define FEDPRESS_SERVER_AUTH_AUTHENTICATOR_H_

#include <atomic>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/mutex.h"
#include "server/auth/live_revocations.h"
#include "server/auth/trust.h"
#include "server/system/lru_cache.h"

namespace fedpress {

// Says whose a certificate is, by the job's TLS files as they are now. Thread-safe.
class Authenticator {
 public:
  using Material = TlsMaterial;

  // Both reloads must succeed before anything else is called.
  explicit Authenticator(TlsConfig config)
      : config_(std::move(config)), revocation_file_(config_.revoked) {}

  // Reads the files again if one has changed, and then returns the material. After a failure, as
  // while only one of a key and its certificate is replaced, the earlier contents stay in force.
  Result<std::optional<Material>> Reload();

  // The same for the revocations, which no mistake in another file holds up. Returns their number,
  // if they have changed.
  Result<std::optional<size_t>> ReloadRevocations();

  // Puts other settings in force, with the files that they name. A failure changes nothing. Calls
  // under way keep the rights that they began with. The file of revocations must be the same.
  Result<Material> Reconfigure(TlsConfig config);

  // The settings and files in force.
  std::shared_ptr<const Trust> trust() const;

  // What is in force, for relays to enforce too. The second is a file of revocations.
  std::vector<std::string> Authorities() const { return trust()->Authorities(); }
  std::string RevocationsAsToml() const;
  uint64_t changes() const { return changes_; }  // Grows whenever one of the two changes.

  // What the log should say about the files and the callers, since the last call.
  std::vector<std::string> TakeWarnings();

  // For the chain of a caller that has proved to hold its key. Fails with kUnauthenticated.
  Result<Credential> Identify(const std::string& chain);

  // Fails once the certificate is revoked or has expired.
  Status CheckStillValid(const Credential& credential) const;

  // The first is whether its name or the certificate itself is revoked, whatever its origins.
  bool IsRevoked(const Credential& credential) const;
  bool IsAnyRevoked(std::span<const std::string> fingerprints) const;

 private:
  static constexpr size_t kKnownBytes = 32 << 20;  // Some 35,000 credentials.

  void Adopt(std::shared_ptr<const Trust> trust);
  Status TakeUp(LiveRevocations::News news) FEDPRESS_REQUIRES(files_mutex_);
  void SettleSpelling(std::string& name) FEDPRESS_REQUIRES(mutex_);
  void WarnOfNearMiss(const std::string& name) FEDPRESS_REQUIRES(mutex_);

  std::atomic<uint64_t> changes_ = 0;

  Mutex files_mutex_;  // Held while files are read, which no caller waits for.
  TlsConfig config_ FEDPRESS_GUARDED_BY(files_mutex_);
  std::string signature_ FEDPRESS_GUARDED_BY(files_mutex_);  // Of the files as last read,
  StatusCode outcome_ FEDPRESS_GUARDED_BY(files_mutex_) = StatusCode::kOk;  // and what came of it.
  LiveRevocations revocation_file_ FEDPRESS_GUARDED_BY(files_mutex_);

  mutable Mutex mutex_;
  std::shared_ptr<const Trust> trust_ FEDPRESS_GUARDED_BY(mutex_);
  Revocations revocations_ FEDPRESS_GUARDED_BY(mutex_);
  // By the hash of their chain, since parsing one takes a while.
  LruCache<Credential> known_ FEDPRESS_GUARDED_BY(mutex_){kKnownBytes};
  // The first spelling of each name, by its composed form.
  std::unordered_map<std::string, std::string> spellings_ FEDPRESS_GUARDED_BY(mutex_);
  std::set<std::string> compared_ FEDPRESS_GUARDED_BY(mutex_);  // Checked for near misses.
  std::vector<std::string> warnings_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_AUTHENTICATOR_H_
