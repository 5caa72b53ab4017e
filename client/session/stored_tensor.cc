#include "client/session/stored_tensor.h"

#include "core/errors.h"
#include "core/platform/memory.h"

namespace fedpress::internal {

Status StoredTensor::FillMemory(const TensorType& type, const Filler& fill) {
  size_ = type.bytes();
  first_ = {};
  const bool is_new = memory_.size() != size_;
  const MutableBytes values = memory_.Reset(size_);
  if (is_new) AskForHugePages(values);
  for (uint32_t index = 0; index < ChunkCount(type); ++index)
    RETURN_IF_ERROR(fill(index, Slice(values, type.dtype(), ChunkAt(type, index))));
  return {};
}

Status StoredTensor::FillFile(const TensorType& type, StateWriter& writer, const Filler& fill) {
  const FieldPlace first = writer.next();
  thread_local Buffer chunk;
  for (uint32_t index = 0; writer.status().ok() && index < ChunkCount(type); ++index) {
    RETURN_IF_ERROR(fill(index, chunk.Reset(ChunkAt(type, index).decoded_bytes())));
    writer.Bytes(chunk.bytes());
  }
  if (!writer.status().ok()) return FillMemory(type, fill);
  *this = StoredTensor(first, type.bytes());
  return {};
}

Result<ByteView> StoredTensor::Read(const TensorType& type, uint32_t index) const {
  const Chunk chunk = ChunkAt(type, index);
  if (is_in_memory()) return Slice(memory_.bytes(), chunk.dtype, chunk);
  const uint64_t before = index * FieldPlace::kHeaderBytes + chunk.first * SizeOf(chunk.dtype);
  thread_local Buffer field;
  RETURN_IF_ERROR(
      (FieldPlace{first_.file, first_.offset + before}.Read(chunk.decoded_bytes(), field)));
  if (field.size() != chunk.decoded_bytes()) return DataLoss("a chunk has another size");
  return std::as_const(field).bytes();
}

Result<ByteView> StoredTensor::ReadAll(const TensorType& type, Buffer& scratch) const {
  if (is_in_memory()) return memory_.bytes();
  scratch.Reset(size_);
  for (uint32_t index = 0; index < ChunkCount(type); ++index) {
    ASSIGN_OR_RETURN(const ByteView chunk, Read(type, index));
    Copy(chunk, Slice(scratch.bytes(), type.dtype(), ChunkAt(type, index)));
  }
  return std::as_const(scratch).bytes();
}

Status StoredTensor::Load(const TensorType& type) {
  if (is_in_memory()) return {};
  Buffer values;
  RETURN_IF_ERROR(ReadAll(type, values).status());
  memory_ = std::move(values);
  return {};
}

void StoredTensor::Save(const TensorType& type, StateWriter& writer) {
  const FieldPlace first = writer.next();
  for (uint32_t index = 0; size_ > 0 && index < ChunkCount(type); ++index)
    writer.Bytes(Slice(memory_.bytes(), type.dtype(), ChunkAt(type, index)));
  first_ = writer.status().ok() ? first : FieldPlace();
}

void StoredTensor::FreeMemory() {
  if (is_in_file()) memory_ = Buffer();
}

}  // namespace fedpress::internal
