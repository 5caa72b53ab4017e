#ifndef FEDPRESS_CORE_ENTROPY_H_
#define FEDPRESS_CORE_ENTROPY_H_

#include <cstdint>

#include "core/bytes.h"

namespace fedpress {

// From the operating system's generator. It needs no descriptor, and throws only where the system
// forbids the call.
void FillWithEntropy(MutableBytes bytes);

// The same, for the standard algorithms. Which sources std::random_device has depends on how the
// C++ library was built.
struct EntropyGenerator {
  using result_type = uint64_t;
  // NOLINTBEGIN(readability-identifier-naming): the standard gives these names.
  static constexpr result_type min() { return 0; }
  static constexpr result_type max() { return UINT64_MAX; }
  // NOLINTEND(readability-identifier-naming)

  result_type operator()() const {
    result_type bits = 0;
    FillWithEntropy(MutableBytesOf(bits));
    return bits;
  }
};

}  // namespace fedpress

#endif  // FEDPRESS_CORE_ENTROPY_H_
