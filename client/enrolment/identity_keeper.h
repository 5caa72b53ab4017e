#ifndef FEDPRESS_CLIENT_ENROLMENT_IDENTITY_KEEPER_H_
#define FEDPRESS_CLIENT_ENROLMENT_IDENTITY_KEEPER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "client/enrolment/identity_folder.h"
#include "client/transport/transport.h"
#include "core/mutex.h"
#include "fedpress/client.h"

namespace fedpress::internal {

// Whose thread a call is on. Only the app's may log, or ask the app for an ID token.
enum class OnThread : uint8_t { kOfApp, kOfSdk };

// Gets a client its certificate, and renews it halfway through its life. It makes single attempts,
// as a transport does. Thread-safe.
class IdentityKeeper {
 public:
  // `wire` must outlive this.
  IdentityKeeper(ClientOptions options, WireTransport& wire);

  // Takes up what the state folder has. It asks no server.
  Status Load();

  // Null until the client has enrolled.
  std::shared_ptr<const EnrolledIdentity> identity();

  // Before a call. It fails only if the client is left without a certificate that is valid.
  Status Refresh(OnThread thread, const std::stop_token& stop);

  // After the server has refused `used`, which this device's clock need not have foreseen. Returns
  // whether there is another identity to try. There is none if `used` has never worked and was
  // itself the answer to a refusal.
  Result<bool> Replace(const std::shared_ptr<const EnrolledIdentity>& used, OnThread thread,
                       const std::stop_token& stop);
  void NoteAccepted();

 private:
  using Clock = HeldCertificate::Clock;

  Status Obtain(OnThread thread, const std::stop_token& stop);
  Result<v1::EnrolResponse> EnrolAnew(const std::string& why, OnThread thread,
                                      const std::stop_token& stop);
  Result<v1::EnrolResponse> Ask(v1::EnrolRequest request, const std::stop_token& stop);
  void Adopt(HeldCertificate certificate);
  bool IsPast(double share_of_life, Clock::time_point now) FEDPRESS_REQUIRES(mutex_);
  void Log(OnThread thread, LogLevel level, const std::string& message) const;

  const ClientOptions options_;
  WireTransport& wire_;
  const IdentityFolder folder_;
  std::string key_;  // Set by Load(), unless the app signs.

  Mutex mutex_;
  std::optional<HeldCertificate> held_ FEDPRESS_GUARDED_BY(mutex_);
  std::shared_ptr<const EnrolledIdentity> identity_ FEDPRESS_GUARDED_BY(mutex_);
  double renew_at_ FEDPRESS_GUARDED_BY(mutex_) = 0;  // As a share of the certificate's life.
  bool is_on_trial_ FEDPRESS_GUARDED_BY(mutex_) = false;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_ENROLMENT_IDENTITY_KEEPER_H_
