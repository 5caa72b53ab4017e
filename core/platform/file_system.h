// What core/file.cc asks of each system, beyond the functions of core/file.h that it leaves open,
// and what it offers in return.

#ifndef FEDPRESS_CORE_PLATFORM_FILE_SYSTEM_H_
#define FEDPRESS_CORE_PLATFORM_FILE_SYSTEM_H_

#include <cerrno>
#include <string_view>
#include <system_error>

#include "core/errors.h"
#include "core/file.h"
#include "core/text.h"

namespace fedpress {

// An open file may be renamed or removed, but on Windows not replaced.
int OpenDescriptor(const Path& path, OpenMode mode, Access access, std::error_code& error);
void CloseDescriptor(int descriptor);
std::error_code RenameFile(const Path& from, const Path& to);

// Whether something is there that is not a regular file.
bool IsSpecialFile(const Path& path);

inline std::error_code Errno(int error = errno) { return {error, std::generic_category()}; }
Status FileError(std::string_view action, const Path& path, std::error_code error = Errno());

inline Path ParentOf(const Path& path) { return path.has_parent_path() ? path.parent_path() : "."; }
Path DraftNameIn(const Path& directory);

inline Status TooLarge(const Path& path, size_t max_bytes) {
  return InvalidArgument("{} is larger than the limit of {} for this kind of file", ToUtf8(path),
                         HumanBytes(max_bytes));
}

}  // namespace fedpress

#endif  // FEDPRESS_CORE_PLATFORM_FILE_SYSTEM_H_
