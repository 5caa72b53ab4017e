#ifndef FEDPRESS_TESTS_SUPPORT_DIRECT_ROOT_H_
#define FEDPRESS_TESTS_SUPPORT_DIRECT_ROOT_H_

#include <string>
#include <vector>

#include "core/errors.h"
#include "server/relay/root.h"
#include "tests/support/plain_calls.h"

namespace fedpress {

// Hands the calls of a relay named "r" to its root, with no transport between them.
class DirectRoot : public Root {
 public:
  Status Send(const PartialSum& sum, const std::stop_token& /*stop*/) override {
    std::vector<std::string> frames;
    RETURN_IF_ERROR(sum.write_frames(0, [&](ByteView frame) {
      frames.emplace_back(AsText(frame));
      return true;
    }));
    return Upload({.name = "r", .token = sum.token, .is_relay = true}, frames,
                  {.update_id = sum.instance});
  }

 protected:
  virtual Status Upload(const Caller& relay, const std::vector<std::string>& frames,
                        const UploadRequest& request) = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SUPPORT_DIRECT_ROOT_H_
