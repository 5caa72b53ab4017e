// fedpress pause, and fedpress resume

#include "cli/admin_connection.h"
#include "core/errors.h"

namespace fedpress::cli {

Status Run(const PauseArguments& arguments) {
  RETURN_IF_ERROR(CallAsAdmin(arguments, [&](v1::Admin::Stub& stub, grpc::ClientContext& context) {
    v1::SetPausedRequest request;
    request.set_paused(arguments.paused);
    v1::SetPausedResponse response;
    return stub.SetPaused(&context, request, &response);
  }));
  fmt::print("{}\n", arguments.paused
                         ? "Paused: no task goes out, and those that are out may still deliver."
                         : "Resumed.");
  return {};
}

}  // namespace fedpress::cli
