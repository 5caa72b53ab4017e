// Preloaded into a server, this breaks its Gaussian noise: Box and Muller's transform then gives an
// eighth of the deviation that the account has.

#include <dlfcn.h>

namespace {

double EighthOf(const char* name, double angle) {
  return reinterpret_cast<double (*)(double)>(dlsym(RTLD_NEXT, name))(angle) / 8;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are the C library's names.
extern "C" double sin(double angle) { return EighthOf("sin", angle); }
extern "C" double cos(double angle) { return EighthOf("cos", angle); }
extern "C" void sincos(double angle, double* sine, double* cosine) {
  *sine = EighthOf("sin", angle);
  *cosine = EighthOf("cos", angle);
}
// NOLINTEND(readability-identifier-naming)
