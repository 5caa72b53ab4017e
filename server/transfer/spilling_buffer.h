#ifndef FEDPRESS_SERVER_TRANSFER_SPILLING_BUFFER_H_
#define FEDPRESS_SERVER_TRANSFER_SPILLING_BUFFER_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/errors.h"
#include "core/file.h"

namespace fedpress {

// Collects bytes in an unnamed file; but in memory while they are few, since a process may have
// only so many mappings.
class SpillingBuffer {
 public:
  explicit SpillingBuffer(Path folder) : folder_(std::move(folder)) {}

  Status Append(ByteView bytes) {
    constexpr size_t kMaxBytesInMemory = 1 << 18;
    if (!file_ && size_ + bytes.size() > kMaxBytesInMemory) {
      ASSIGN_OR_RETURN(file_, File::CreateUnnamed(folder_));
      RETURN_IF_ERROR(file_->WriteAt(0, *memory_));
    }
    const uint64_t offset = std::exchange(size_, size_ + bytes.size());
    if (file_) return file_->WriteAt(offset, bytes);
    memory_->insert(memory_->end(), bytes.begin(), bytes.end());
    return {};
  }

  Result<Mapping> Finish() const { return file_ ? file_->Map() : Mapping{*memory_, memory_}; }

 private:
  Path folder_;
  std::shared_ptr<std::vector<std::byte>> memory_ = std::make_shared<std::vector<std::byte>>();
  std::optional<File> file_;
  uint64_t size_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSFER_SPILLING_BUFFER_H_
