// Zig links its C++ runtime into a shared library. That runtime's demangler is large, and serves
// only to name an uncaught exception as the program ends. With this, the name stays mangled.

#include <cstddef>

// NOLINTNEXTLINE(readability-identifier-naming): the C++ ABI names it.
extern "C" char* __cxa_demangle(const char* /*name*/, char* /*buffer*/, size_t* /*size*/,
                                int* status) {
  constexpr int kNotAValidName = -2;
  if (status != nullptr) *status = kNotAValidName;
  return nullptr;
}
