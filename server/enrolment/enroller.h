#ifndef FEDPRESS_SERVER_ENROLMENT_ENROLLER_H_
#define FEDPRESS_SERVER_ENROLMENT_ENROLLER_H_

#include <chrono>
#include <memory>
#include <set>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include <spdlog/fwd.h>

#include "core/mutex.h"
#include "server/auth/authenticator.h"
#include "server/config/enrolment_config.h"
#include "server/enrolment/ledger.h"
#include "server/enrolment/provider_keys.h"

namespace fedpress {

// Decides which devices get a certificate, and issues it. A refusal is kUnauthenticated. Its calls
// may wait for the disk or for a provider. Thread-safe.
class Enroller {
 public:
  // A device that has proved to hold this key.
  struct Applicant {
    DeviceKey key;
    std::string source;  // Its address, for the log.
  };

  struct Enrolled {
    std::string name;
    std::string chain;
    std::chrono::seconds lifetime;
  };

  // The certificate is not renewed, but the device may enrol again.
  struct MustEnrol {
    std::string reason;
  };
  using Decision = std::variant<Enrolled, MustEnrol>;

  // Finds the mistakes that the job file alone does not show. It asks no provider.
  static Status Check(const EnrolmentConfig& config);

  // The ledger is opened when an invitation first needs it. `lease` may be null. It and the
  // references must outlive this.
  Enroller(EnrolmentConfig config, const Authenticator& authenticator, Path ledger_folder,
           Lease* lease, spdlog::logger& log);

  void Reconfigure(EnrolmentConfig config);

  Result<Decision> ByInvitation(const Applicant& applicant, const std::string& text);
  Result<Decision> ByIdToken(const Applicant& applicant, const std::string& token,
                             const std::stop_token& stop);
  Result<Decision> Renew(const Applicant& applicant, const std::string& chain);

 private:
  struct Settings {
    EnrolmentConfig config;
    std::vector<std::shared_ptr<ProviderKeys>> providers;
  };

  std::shared_ptr<const Settings> settings() const;
  Result<std::shared_ptr<const Trust>> EnrollingTrust() const;
  Result<Ledger*> OpenLedger();
  // If an earlier authority has signed it, that is added to `vouched_by`.
  Result<Invitation> Verify(const std::string& text, const Trust& trust,
                            std::set<std::string>& vouched_by) const;
  Status CheckNotRevoked(const Credential& credential) const;
  Status CheckRenewable(const Trust::Enrolled& enrolled) const;
  Result<Decision> Issue(const Trust& trust, const Grant& grant, const Applicant& applicant,
                         const std::string& event) const;

  const Authenticator& authenticator_;
  const Path ledger_folder_;
  Lease* const lease_;
  spdlog::logger& log_;

  mutable Mutex mutex_;
  std::shared_ptr<const Settings> settings_ FEDPRESS_GUARDED_BY(mutex_);

  Mutex ledger_mutex_;
  std::unique_ptr<Ledger> ledger_ FEDPRESS_GUARDED_BY(ledger_mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ENROLMENT_ENROLLER_H_
