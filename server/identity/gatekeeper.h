#ifndef FEDPRESS_SERVER_IDENTITY_GATEKEEPER_H_
#define FEDPRESS_SERVER_IDENTITY_GATEKEEPER_H_

#include <ctime>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>

#include "server/identity/certificates.h"
#include "server/identity/revocations.h"
#include "server/identity/tls_config.h"

namespace fedpress {

enum class Rights : uint8_t { kClient, kAdmin, kRelay };

// Who a caller is.
struct Credential {
  std::string name;
  std::string fingerprint;  // Empty without TLS.
  Rights rights = Rights::kClient;
  std::optional<std::time_t> issued;  // For the job's own authority.
  std::time_t expires = 0;
};

// Says whose a certificate is, by the job's TLS files as they are now. Thread-safe.
class Gatekeeper {
 public:
  // What a TLS handshake needs.
  struct Material {
    Identity server;
    std::string authorities;
  };

  // `config` must outlive this. Both reloads must succeed before anything else is called.
  explicit Gatekeeper(const TlsConfig& config) : config_(config) {}

  // Reads the files again if one has changed, and then returns the material. After a failure, as
  // while only one of a key and its certificate is replaced, the earlier contents stay in force.
  // For one thread.
  Result<std::optional<Material>> Reload();

  // The same for the revocations, which no mistake in another file holds up. Returns their number.
  Result<std::optional<size_t>> ReloadRevocations();

  // For the chain of a caller that has proved to hold its key. Fails with kUnauthenticated.
  Result<Credential> Identify(const std::string& chain);

  // Fails once the certificate is revoked or has expired.
  Status CheckStillValid(const Credential& credential) const;

 private:
  struct Trust;

  Result<Material> ReadMaterial();
  Result<Credential> Examine(const std::string& chain, const Trust& trust) const;

  const TlsConfig& config_;
  std::string signature_;  // Of the files as they were last read.
  std::string revocations_signature_;

  mutable std::mutex mutex_;
  std::shared_ptr<const Trust> trust_;
  Revocations revocations_;
  std::unordered_map<std::string, Credential> known_;  // By hash, since parsing takes a while.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_IDENTITY_GATEKEEPER_H_
