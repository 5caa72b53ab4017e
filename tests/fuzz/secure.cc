// The messages of secure aggregation.

#include <string>
#include <tuple>
#include <vector>

#include "privacy/secure_client.h"
#include "privacy/secure_server.h"
#include "tests/fuzz/fuzz.h"

namespace fedpress {
namespace {

SecureServer ThreeSeats() {
  static const std::string keys = *SecureClient({}).Advertise();
  return {{{"a", keys}, {"b", keys}, {"c", keys}}, {.tensors = 1}};
}

}  // namespace

void Fuzz(ByteView input) {
  std::ignore = SecureServer::CheckKeys(input, {}, "");
  std::ignore = SignedKeys::Rotates(input);
  std::ignore = SecureClient({.terms = "terms"}).Answer(input, {});
  std::ignore = ThreeSeats().Take(0, input);
  if (Result<SecureServer> restored = SecureServer::Restore(input); restored.ok())
    std::ignore = restored->Advance();
}

std::vector<std::string> Seeds() {
  const SecureServer server = ThreeSeats();
  const std::string keys = *SecureClient({.terms = "terms"}).Advertise();
  const SecureServer rotating({{"a", keys}, {"b", keys}},
                              {.range = 1, .rotation_span = 64, .noise_stddev = 1});
  return {keys, server.Prompt(0), rotating.Save(),
          *SecureClient({}).Answer(AsBytes(server.Prompt(0)), {})};
}

}  // namespace fedpress
