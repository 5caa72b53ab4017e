#ifndef FEDPRESS_CORE_ENTROPY_H_
#define FEDPRESS_CORE_ENTROPY_H_

#include "core/bytes.h"

namespace fedpress {

// From the operating system's generator. It needs no descriptor, and throws only where the system
// forbids the call.
void FillWithEntropy(MutableBytes bytes);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_ENTROPY_H_
