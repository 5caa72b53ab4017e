#include "core/entropy.h"

#ifdef _WIN32
#include <windows.h>
// That must come first.
#include <bcrypt.h>
#else
#include <unistd.h>

#include "core/platform/old_glibc.h"
#endif

#include <cstdlib>
#include <stdexcept>

namespace fedpress {
namespace {

constexpr size_t kMostEntropyAtOnce = 256;

bool TryToFill(MutableBytes bytes) {
#ifdef _WIN32
  return ::BCryptGenRandom(nullptr, AsMutable<UCHAR>(bytes).data(),
                           static_cast<ULONG>(bytes.size()), BCRYPT_USE_SYSTEM_PREFERRED_RNG) == 0;
#elif defined(__APPLE__) || defined(__ANDROID__)
  ::arc4random_buf(bytes.data(), bytes.size());
  return true;
#else
  return ::getentropy(bytes.data(), bytes.size()) == 0;
#endif
}

}  // namespace

void FillWithEntropy(MutableBytes bytes) {
  for (size_t size = 0; !bytes.empty(); bytes = bytes.subspan(size)) {
    size = std::min(bytes.size(), kMostEntropyAtOnce);
    if (!TryToFill(bytes.first(size))) throw std::runtime_error("the system gives no random bytes");
  }
}

}  // namespace fedpress
