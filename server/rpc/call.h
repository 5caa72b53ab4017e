// What all handlers share: who is calling, and how a call fails.

#ifndef FEDPRESS_SERVER_RPC_CALL_H_
#define FEDPRESS_SERVER_RPC_CALL_H_

#include <string>
#include <string_view>

#include <grpc/grpc_security_constants.h>
#include <grpcpp/server_context.h>
#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "proto/wire.h"
#include "server/coordinator.h"

namespace fedpress {

class Call {
 public:
  // `what` names the call in the log, as in "an update".
  Call(Coordinator& coordinator, const grpc::CallbackServerContext& context, std::string_view what)
      : coordinator_(&coordinator),
        what_(what),
        name_(Identify(context, coordinator.config().insecure)) {}

  Coordinator& coordinator() const { return *coordinator_; }

  // The caller, with its token and whatever else of a Caller's fields `request` has.
  template <typename Request>
  Result<Caller> CallerOf(const Request& request) const {
    RETURN_IF_ERROR(name_.status());
    Caller caller{.name = *name_};
    if constexpr (requires { request.token(); }) caller.token = request.token();
    if constexpr (requires { request.capabilities(); })
      caller.capabilities = request.capabilities();
    if constexpr (requires { request.held_version(); })
      caller.held_version = request.held_version();
    return caller;
  }

  // Logs a failure, and gives the status for the client.
  grpc::Status End(const Status& status) const {
    if (!status.ok() && status.code() != StatusCode::kUnavailable) {
      coordinator_->log().warn("refused {} from {}: {}", what_,
                               name_.ok() ? *name_ : "an unknown client", status.message());
    }
    return ToGrpc(status);
  }

 private:
  // Under TLS the name is the certificate's, and a client may not claim another.
  static Result<std::string> Identify(const grpc::CallbackServerContext& context, bool insecure) {
    const auto& metadata = context.client_metadata();
    const auto found = metadata.find(kNameMetadataKey);
    const std::string claimed =
        found == metadata.end() ? "" : std::string(found->second.begin(), found->second.end());
    std::string name = claimed;
    if (!insecure) {
      const auto names = context.auth_context()->FindPropertyValues(GRPC_X509_CN_PROPERTY_NAME);
      if (names.size() != 1) return PermissionDenied("the certificate has no common name");
      name.assign(names[0].begin(), names[0].end());
      if (!claimed.empty() && claimed != name) {
        return PermissionDenied("the client calls itself {}, but its certificate is for {}",
                                Quoted(claimed), Quoted(name));
      }
    }
    RETURN_IF_ERROR(CheckClientName(name));
    return name;
  }

  Coordinator* coordinator_;
  std::string_view what_;
  Result<std::string> name_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_RPC_CALL_H_
