#ifndef FEDPRESS_SERVER_TRANSPORT_ADMISSION_H_
#define FEDPRESS_SERVER_TRANSPORT_ADMISSION_H_

#include <string>
#include <string_view>

#include "compression/frame.h"
#include "server/admin/admin_desk.h"
#include "server/auth/authenticator.h"
#include "server/host/host.h"
#include "server/transport/listener.h"
#include "server/transport/rate_limiter.h"
#include "server/transport/transfer_queue.h"

namespace fedpress {

// The largest message from a client: a frame, and its envelope.
inline constexpr size_t kMaxRequestBytes = kMaxFrameBytes + 1024;

// What a door knows of a caller.
struct Claim {
  Link link;
  std::string source;        // Its address, for the log; behind a listed proxy, the forwarded one.
  std::string name;          // What it calls itself.
  std::string admin_secret;  // Without TLS.
  std::string chain;         // The PEM certificates whose key it has proved to hold.

  // Which limits apply. Over HTTPS a task's calls and frames are requests of their own.
  bool needs_free_connection = true;
  bool counts_as_request = true;
};

// What every call passes before it reaches a job, by either door. Thread-safe.
class Admission {
 public:
  // `desk` is null on a relay, and `authenticator` without TLS. All must outlive this.
  Admission(Host& host, AdminDesk* desk, Listener& listener, Authenticator* authenticator);

  // Who is calling, if it has one of these rights and is within the limits.
  Result<Credential> Admit(const Claim& claim, std::initializer_list<Rights> rights);

  // For a caller who has no name yet. Fails with kUnavailable if its address asks too often.
  Status AdmitStranger(const std::string& source);

  // For a call that goes on for a while.
  Status CheckStillAdmitted(const Credential& credential) const;

  // Logs it, unless refusals come so fast that they would drown the log. It is counted for the
  // job if the call has reached one, and otherwise for the host.
  void NoteRefusal(std::string_view what, std::string_view who, const Status& why,
                   const HostedJob* job = nullptr);

  Host& host() { return host_; }
  const HostConfig& config() const { return host_.config(); }
  AdminDesk* desk() { return desk_; }
  Listener& listener() { return listener_; }
  Authenticator* authenticator() { return authenticator_; }
  TransferQueue& transfers() { return transfers_; }

 private:
  Result<Credential> Identify(const Claim& claim) const;

  Host& host_;
  AdminDesk* const desk_;
  Listener& listener_;
  Authenticator* const authenticator_;
  RateLimiter requests_;
  RateLimiter strangers_;
  RateLimiter log_lines_;
  TransferQueue transfers_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_ADMISSION_H_
