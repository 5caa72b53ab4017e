#include "core/shared_library.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#include <system_error>

#include "core/errors.h"

namespace fedpress {

// Given a bare name, either system would search its own folders instead.
Result<void*> LoadSymbol(const Path& library, const char* symbol) {
#ifdef _WIN32
  HMODULE handle = ::LoadLibraryW(Absolute(library).c_str());
  if (handle == nullptr) {
    return InvalidArgument("{}: {}", ToUtf8(library),
                           std::system_category().message(static_cast<int>(::GetLastError())));
  }
  return reinterpret_cast<void*>(::GetProcAddress(handle, symbol));
#else
  const Path path = library.has_parent_path() ? library : "." / library;
  void* handle = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return InvalidArgument("{}", ::dlerror());
  return ::dlsym(handle, symbol);
#endif
}

}  // namespace fedpress
