// fedpress relay

#include "server/process/relay.h"

#include <future>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "cli/commands.h"
#include "cli/serving.h"
#include "core/errors.h"

namespace fedpress::cli {

Status Run(const RelayArguments& arguments) {
  Serving serving(arguments);
  ASSIGN_OR_RETURN(std::vector<Override> overrides, arguments.Overrides());
  ASSIGN_OR_RETURN(const std::unique_ptr<Relay> relay,
                   Relay::Create(arguments.job_file, std::move(overrides)));
  return serving.Run(relay->own_config(), [&]() -> Status {
    ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, relay->Join(serving.resources()));
    std::promise<Status> end;
    std::future<Status> ended = end.get_future();
    const std::jthread follower(
        [&](const std::stop_token& stop) { end.set_value(relay->Follow(server->host(), stop)); });
    return serving.Serve(*server, [&] {
      return ended.wait_for(std::chrono::seconds(0)) == std::future_status::ready ? ended.get()
                                                                                  : Status();
    });
  });
}

}  // namespace fedpress::cli
