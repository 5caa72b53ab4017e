// A target defines Fuzz and Seeds. With $FEDPRESS_FUZZ_SEEDS it writes the seeds there and exits.

#ifndef FEDPRESS_TESTS_FUZZ_FUZZ_H_
#define FEDPRESS_TESTS_FUZZ_FUZZ_H_

#include <cstdlib>
#include <string>
#include <vector>

#include "core/bytes.h"

namespace fedpress {

void Fuzz(ByteView input);

// Valid inputs, to start from.
std::vector<std::string> Seeds();

inline void Require(bool condition) {
  if (!condition) std::abort();
}

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_FUZZ_FUZZ_H_
