#ifndef FEDPRESS_SERVER_API_RELAY_API_H_
#define FEDPRESS_SERVER_API_RELAY_API_H_

#include <stop_token>
#include <string>

#include "server/api/caller.h"
#include "server/api/publish_api.h"
#include "server/job/relay_hub.h"
#include "server/job/round_driver.h"
#include "server/relay/root.h"
#include "server/system/executor.h"

namespace fedpress {

// What a relay asks of its root; its sums go to the UploadGate. Thread-safe.
class RelayApi {
 public:
  // All must outlive this.
  RelayApi(RelayHub& hub, PublishApi& published, RoundDriver& driver, Executor& executor,
           Clock& clock)
      : hub_(hub), published_(published), driver_(driver), executor_(executor), clock_(clock) {}

  // `body` must last until the reply.
  void Call(RelayCall kind, std::string relay, ByteView body, std::stop_token abandoned,
            Reply<std::string> reply);

 private:
  void Listen(ByteView body, const std::stop_token& abandoned, const Reply<std::string>& reply);
  Result<std::string> Settle(ByteView body);

  RelayHub& hub_;
  PublishApi& published_;
  RoundDriver& driver_;
  Executor& executor_;
  Clock& clock_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_API_RELAY_API_H_
