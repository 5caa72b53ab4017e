// Where TLS ends before the server, no client certificate arrives. A client then signs a challenge
// with its key, and gets a token that stands for its certificates. Each call with the token is
// judged by those certificates, so both doors have one identity and one list of revocations.

#ifndef FEDPRESS_SERVER_AUTH_BEARER_TOKENS_H_
#define FEDPRESS_SERVER_AUTH_BEARER_TOKENS_H_

#include <chrono>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include "core/mutex.h"
#include "server/auth/vouchers.h"
#include "server/system/lru_cache.h"

namespace fedpress {

// Tokens do not outlive this. Past some 40,000 holders, those that have been quiet for longest have
// to sign in again. Thread-safe.
class BearerTokens {
 public:
  // `vouchers` must outlive this.
  BearerTokens(const Vouchers& vouchers, std::chrono::seconds lifetime)
      : vouchers_(vouchers), lifetime_(lifetime) {}

  std::string Challenge(std::time_t now) const;
  bool IsFreshChallenge(std::string_view challenge, std::time_t now) const;

  // For a caller who has proved the key of `chain`, whose first certificate has this fingerprint.
  std::string Issue(const std::string& fingerprint, std::string chain, std::time_t now);

  // The chain that the token stands for.
  std::optional<std::string> Redeem(std::string_view token, std::time_t now) const;

 private:
  struct Holder {
    std::string chain;
    std::time_t expires = 0;
  };

  const Vouchers& vouchers_;
  const std::chrono::seconds lifetime_;

  static constexpr size_t kMostBytes = 64 << 20;

  mutable Mutex mutex_;
  // One entry for each certificate, however often it signs in.
  mutable LruCache<Holder> holders_ FEDPRESS_GUARDED_BY(mutex_){kMostBytes};
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_BEARER_TOKENS_H_
