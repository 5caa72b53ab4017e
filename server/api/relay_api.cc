#include "server/api/relay_api.h"

#include <utility>

#include "compression/flatbuffer.h"
#include "core/errors.h"

namespace fedpress {

void RelayApi::Call(RelayCall kind, std::string relay, ByteView body, std::stop_token abandoned,
                    Reply<std::string> reply) {
  executor_.Post([this, kind, relay = std::move(relay), body, abandoned = std::move(abandoned),
                  reply = std::move(reply)] {
    if (const Status serving = driver_.CheckServing(); !serving.ok()) return reply(serving);
    switch (kind) {
      case RelayCall::kSync:
        return reply(hub_.Sync(relay, body));
      case RelayCall::kListen:
        return Listen(body, abandoned, reply);
      case RelayCall::kRead:
        return reply(hub_.Read(body));
      case RelayCall::kSettle:
        return reply(Settle(body));
      case RelayCall::kCatalogue:
        return published_.SendCatalogue(body, reply);
      case RelayCall::kTensor:
        return published_.SendTensor(body, reply);
    }
  });
}

void RelayApi::Listen(ByteView body, const std::stop_token& abandoned,
                      const Reply<std::string>& reply) {
  const auto request = Parsed<schema::ListenRequestT>(body);
  if (!request.ok()) return reply(request.status());
  LongPolls& polls = hub_.long_polls();
  const auto answer = [&polls, reply] {
    if (polls.dismissed()) return reply(Unavailable("the job is closing"));
    schema::SyncResponseT response;
    response.generation = polls.generation();
    reply(Serialized(response));
  };
  polls.Hold(request->generation, clock_.Now() + std::chrono::seconds(5), abandoned,
             [this, answer] { executor_.Post(answer); });
}

// The relay gives its clients their verdicts from this, so it needs what any verdict needs.
Result<std::string> RelayApi::Settle(ByteView body) {
  ASSIGN_OR_RETURN(std::string settlement, hub_.Settle(body));
  RETURN_IF_ERROR(driver_.Confirm());
  return settlement;
}

}  // namespace fedpress
