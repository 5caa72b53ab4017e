// fedpress relay

#include "server/process/relay.h"

#include <memory>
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
    ASSIGN_OR_RETURN(std::unique_ptr<Job> joined, relay->Join(serving.ResourcesForJob()));
    ASSIGN_OR_RETURN(
        const std::unique_ptr<Server> server,
        Server::Start(joined->api().config, serving.monitor(), [&] { return std::move(joined); },
                      {.root = relay->registrar()}));
    return serving.Serve(*server, [&] {
      return relay->is_outdated() ? Unavailable("the root has new settings") : Status();
    });
  });
}

}  // namespace fedpress::cli
