#ifndef FEDPRESS_SERVER_RPC_RECEPTION_H_
#define FEDPRESS_SERVER_RPC_RECEPTION_H_

#include <string_view>

#include <grpcpp/server_context.h>

#include "server/admission/listener.h"
#include "server/admission/rate_limiter.h"
#include "server/admission/transfer_queue.h"
#include "server/coordinator.h"
#include "server/identity/gatekeeper.h"

namespace fedpress {

// What every call passes before it reaches the coordinator. Thread-safe.
class Reception {
 public:
  // `gatekeeper` is null without TLS. All must outlive this.
  Reception(Coordinator& coordinator, Listener& listener, Gatekeeper* gatekeeper);

  static Address PeerOf(const grpc::CallbackServerContext& context);

  // Who is calling, if it has one of these rights and is within the limits.
  Result<Credential> Admit(const grpc::CallbackServerContext& context,
                           std::initializer_list<Rights> rights);

  // For a call that goes on for a while.
  Status CheckStillAdmitted(const Credential& credential) const;

  // Logs it, unless refusals come so fast that they would drown the log.
  void NoteRefusal(std::string_view what, std::string_view who, const Status& why);

  Coordinator& coordinator() const { return coordinator_; }
  TransferQueue& transfers() { return transfers_; }

 private:
  Result<Credential> Identify(const grpc::CallbackServerContext& context) const;

  Coordinator& coordinator_;
  Listener& listener_;
  Gatekeeper* const gatekeeper_;
  RateLimiter requests_;
  RateLimiter log_lines_;
  TransferQueue transfers_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_RPC_RECEPTION_H_
