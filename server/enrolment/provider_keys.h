#ifndef FEDPRESS_SERVER_ENROLMENT_PROVIDER_KEYS_H_
#define FEDPRESS_SERVER_ENROLMENT_PROVIDER_KEYS_H_

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include <cjose/jwk.h>

#include "core/mutex.h"
#include "server/config/enrolment_config.h"
#include "server/system/clock.h"

namespace fedpress {

// The keys with which an OpenID Connect provider signs, found by its discovery document. Nothing
// in a token decides where they are fetched. Thread-safe.
class ProviderKeys {
 public:
  struct SigningKey {
    std::string id;                          // Empty if it has none,
    std::string algorithm;                   // or is not tied to one.
    std::shared_ptr<const cjose_jwk_t> key;  // Null if it cannot be used, which a refusal says.
  };
  using Keys = std::shared_ptr<const std::vector<SigningKey>>;

  explicit ProviderKeys(ProviderConfig config) : config_(std::move(config)) {}

  const ProviderConfig& config() const { return config_; }

  // Fetches them if they are due. While that fails, the last ones serve for another day.
  Result<Keys> Usual(const std::stop_token& stop);

  // Keys that were fetched after `since`, for a token that the usual ones do not fit. So that
  // forged tokens cannot flood the provider, this fails with kUnavailable if it was asked just now.
  Result<Keys> Newer(Time since, const std::stop_token& stop);

 private:
  Result<Keys> Fetch(const std::stop_token& stop) const;

  const ProviderConfig config_;

  Mutex mutex_;
  Keys keys_ FEDPRESS_GUARDED_BY(mutex_);
  Time fetched_at_ FEDPRESS_GUARDED_BY(mutex_);  // When that fetch began.
  Time next_fetch_ FEDPRESS_GUARDED_BY(mutex_);  // None may begin sooner.
  Status trouble_ FEDPRESS_GUARDED_BY(mutex_);   // With the last fetch.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ENROLMENT_PROVIDER_KEYS_H_
