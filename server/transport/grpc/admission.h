#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_ADMISSION_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_ADMISSION_H_

#include <string_view>

#include <grpcpp/server_context.h>

#include "server/api/api.h"
#include "server/auth/authenticator.h"
#include "server/transport/listener.h"
#include "server/transport/rate_limiter.h"
#include "server/transport/transfer_queue.h"

namespace fedpress {

// What every call passes before it reaches the job. Thread-safe.
class Admission {
 public:
  // `authenticator` is null without TLS. All must outlive this.
  Admission(const Api& api, Listener& listener, Authenticator* authenticator);

  static Address PeerOf(const grpc::CallbackServerContext& context);

  // Who is calling, if it has one of these rights and is within the limits.
  Result<Credential> Admit(const grpc::CallbackServerContext& context,
                           std::initializer_list<Rights> rights);

  // For a call that goes on for a while.
  Status CheckStillAdmitted(const Credential& credential) const;

  // Logs it, unless refusals come so fast that they would drown the log.
  void NoteRefusal(std::string_view what, std::string_view who, const Status& why);

  const Api& api() const { return api_; }
  TransferQueue& transfers() { return transfers_; }

 private:
  Result<Credential> Identify(const grpc::CallbackServerContext& context) const;

  const Api& api_;
  Listener& listener_;
  Authenticator* const authenticator_;
  RateLimiter requests_;
  RateLimiter log_lines_;
  TransferQueue transfers_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_ADMISSION_H_
