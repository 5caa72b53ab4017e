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
#include <unordered_map>

#include "core/mutex.h"
#include "server/auth/vouchers.h"

namespace fedpress {

// Tokens do not outlive this. Thread-safe.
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

  mutable Mutex mutex_;
  // One entry for each certificate, however often it signs in.
  std::unordered_map<std::string, Holder> holders_ FEDPRESS_GUARDED_BY(mutex_);
  std::time_t next_sweep_ FEDPRESS_GUARDED_BY(mutex_) = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_BEARER_TOKENS_H_
