#ifndef FEDPRESS_CORE_FOREIGN_FORMATS_H_
#define FEDPRESS_CORE_FOREIGN_FORMATS_H_

#include <string>

#include "core/bytes.h"
#include "core/file.h"

namespace fedpress {

// For a file that failed to parse as a model: what it is instead and how to convert it, or "".
std::string DescribeForeignFormat(const Path& path, ByteView contents);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_FOREIGN_FORMATS_H_
