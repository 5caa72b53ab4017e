// Capability lists.

#include "compression/negotiation.h"
#include "tests/fuzz/fuzz.h"

namespace fedpress {

void Fuzz(ByteView input) {
  const Result<Capabilities> parsed = Capabilities::Parse(input);
  if (!parsed.ok()) return;
  const Result<Capabilities> again = Capabilities::Parse(AsBytes(parsed->Serialize()));
  Require(!again.ok() || *again == *parsed);  // Padding may take it past the limit.
}

std::vector<std::string> Seeds() {
  return {Capabilities{
      .download = {0, 2}, .upload = {7, 1024}, .evaluates = true, .features = {"patches"}}
              .Serialize()};
}

}  // namespace fedpress
