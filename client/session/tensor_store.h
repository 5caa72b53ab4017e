#ifndef FEDPRESS_CLIENT_SESSION_TENSOR_STORE_H_
#define FEDPRESS_CLIENT_SESSION_TENSOR_STORE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "compression/chunking.h"
#include "core/file.h"

namespace fedpress::internal {

// Tensors' exact values by id: a file for each in a folder, or without one in memory. A tensor
// grows a chunk at a time, and is whole once a checksum has been put at its end. Nothing is synced,
// since whatever a crash damages fails that checksum, and can be fetched again.
class TensorStore {
 public:
  explicit TensorStore(Path folder) : folder_(std::move(folder)) {}

  bool IsWhole(uint64_t id, const TensorType& type);

  // Of a tensor that is not whole: the chunk at which Write can go on. It is never past the last.
  uint32_t NextChunk(uint64_t id, const TensorType& type);

  // The first chunk begins the tensor anew.
  Status Write(uint64_t id, const TensorType& type, uint32_t index, ByteView values);
  Status Read(uint64_t id, const Chunk& chunk, Buffer& values);

  // After the last chunk: makes the tensor whole if it has this digest. Otherwise it drops it, and
  // fails with kDataLoss.
  Status Seal(uint64_t id, const TensorType& type, std::string_view digest);

  // Reads a whole tensor. If that turns out damaged, it is dropped, and this fails with kDataLoss.
  using Visitor = std::function<void(const Chunk&, ByteView values)>;
  Status ForEachChunk(uint64_t id, const TensorType& type, const Visitor& visit);

  void Drop(uint64_t id);
  void KeepOnly(const std::function<bool(uint64_t id)>& is_used);

  // Files stay open until this, but only a few.
  void Close() { open_.clear(); }

 private:
  Path PathOf(uint64_t id) const;
  Result<const File*> Open(uint64_t id);
  uint64_t HeldBytes(uint64_t id);
  Status ReadAt(uint64_t id, uint64_t offset, MutableBytes target);
  Status WriteAt(uint64_t id, uint64_t offset, ByteView bytes);
  Result<uint64_t> Checksum(uint64_t id, const TensorType& type, const Visitor& visit);

  const Path folder_;
  std::map<uint64_t, File> open_;
  std::map<uint64_t, std::string> in_memory_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_TENSOR_STORE_H_
