#ifndef FEDPRESS_CLIENT_SESSION_STORED_TENSOR_H_
#define FEDPRESS_CLIENT_SESSION_STORED_TENSOR_H_

#include <cstdint>
#include <functional>
#include <utility>

#include "client/session/state_file.h"
#include "compression/chunking.h"

namespace fedpress::internal {

// One tensor's values: in a state file, as a field for each chunk; or in memory; or in both. It
// does not keep their type, so each call must be given the same one.
class StoredTensor {
 public:
  using Filler = std::function<Status(uint32_t index, MutableBytes out)>;

  StoredTensor() = default;
  explicit StoredTensor(Buffer values) : size_(values.size()), memory_(std::move(values)) {}
  StoredTensor(FieldPlace first, uint64_t size) : size_(size), first_(std::move(first)) {}

  uint64_t size() const { return size_; }
  bool is_in_memory() const { return memory_.size() == size_; }
  bool is_in_file() const { return first_.file != nullptr; }
  uint64_t offset() const { return first_.offset; }

  // These replace the values by what `fill` gives. The second turns to the first, and starts over,
  // if the writer fails.
  Status FillMemory(const TensorType& type, const Filler& fill);
  Status FillFile(const TensorType& type, StateWriter& writer, const Filler& fill);

  // Valid until this thread's next call. Fails if the file has been damaged.
  Result<ByteView> Read(const TensorType& type, uint32_t index) const;

  // All the values, in `scratch` unless memory has them.
  Result<ByteView> ReadAll(const TensorType& type, Buffer& scratch) const;

  // Puts the values into memory too.
  Status Load(const TensorType& type);
  MutableBytes memory() { return memory_.bytes(); }

  // Puts the values that memory has into this file, in place of any other.
  void Save(const TensorType& type, StateWriter& writer);

  // Does nothing unless a file has the values.
  void FreeMemory();

 private:
  uint64_t size_ = 0;
  FieldPlace first_;
  Buffer memory_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_STORED_TENSOR_H_
