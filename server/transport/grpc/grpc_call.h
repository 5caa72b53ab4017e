#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_GRPC_CALL_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_GRPC_CALL_H_

#include <stop_token>
#include <string_view>
#include <utility>

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "server/transport/call.h"

namespace fedpress {

Claim ClaimOf(const grpc::CallbackServerContext& context);

// The status for the client, marked as the server's own.
grpc::Status OwnVerdict(grpc::CallbackServerContext& context, const Status& status);

class GrpcCall : public Call {
 public:
  GrpcCall(Admission& admission, grpc::CallbackServerContext& context, std::string_view what,
           std::initializer_list<Rights> rights = {Rights::kClient});

  bool cancelled() const { return context_->IsCancelled(); }

  // Logs a refusal, and gives the status for the client, marked as the server's own. Call it once.
  grpc::Status End(const Status& status) const;

 private:
  grpc::CallbackServerContext* context_;
};

// A unary call that is answered later, and tells the job if the client has left.
class LongPoll final : public grpc::ServerUnaryReactor {
 public:
  explicit LongPoll(GrpcCall call) : call_(std::move(call)) {}

  GrpcCall& call() { return call_; }
  std::stop_token abandoned() const { return abandoned_.get_token(); }
  void End(const Status& status) { Finish(call_.End(status.ok() ? call_.admitted() : status)); }

  void OnCancel() override { abandoned_.request_stop(); }
  void OnDone() override { delete this; }

 private:
  GrpcCall call_;
  std::stop_source abandoned_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_GRPC_CALL_H_
