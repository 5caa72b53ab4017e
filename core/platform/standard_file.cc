// What the standard library does for every system that has files of its own.

#include <algorithm>
#include <array>
#include <fstream>

#include "core/errors.h"
#include "core/platform/file_system.h"

namespace fedpress {

Path Absolute(const Path& path) {
  std::error_code ignored;
  return absolute(path, ignored);
}

bool IsSpecialFile(const Path& path) {
  std::error_code ignored;
  const auto existing = std::filesystem::status(path, ignored);
  return exists(existing) && !is_regular_file(existing);
}

Result<std::string> ReadFile(const Path& path, size_t max_bytes) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream) return FileError("open", path);
  std::string contents;
  std::array<char, 16384> block{};
  while (stream.read(block.data(), block.size()).gcount() > 0) {
    contents.append(block.data(), static_cast<size_t>(stream.gcount()));
    if (contents.size() > max_bytes) return TooLarge(path, max_bytes);
  }
  if (stream.bad()) return FileError("read", path);
  return contents;
}

Result<std::vector<Path>> ListDirectory(const Path& path) {
  std::vector<Path> entries;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  if (error && error != std::errc::no_such_file_or_directory) return FileError("list", path, error);
  std::ranges::sort(entries);
  return entries;
}

}  // namespace fedpress
