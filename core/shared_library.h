#ifndef FEDPRESS_CORE_SHARED_LIBRARY_H_
#define FEDPRESS_CORE_SHARED_LIBRARY_H_

#include "core/file.h"

namespace fedpress {

// Loads the library for good, and gives the address of `symbol` in it, or null.
Result<void*> LoadSymbol(const Path& library, const char* symbol);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_SHARED_LIBRARY_H_
