#include "client/session/tensor_store.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include "compression/publication.h"
#include "core/errors.h"
#include "core/hash.h"

namespace fedpress::internal {
namespace {

constexpr const char* kValuesExtension = ".values";

uint64_t OffsetOf(const Chunk& chunk) { return chunk.first * SizeOf(chunk.dtype); }

}  // namespace

Path TensorStore::PathOf(uint64_t id) const {
  return folder_ / fmt::format("{:016x}{}", id, kValuesExtension);
}

Result<const File*> TensorStore::Open(uint64_t id) {
  constexpr size_t kMostOpen = 4;
  if (const auto found = open_.find(id); found != open_.end()) return &found->second;
  if (open_.size() >= kMostOpen) Close();
  const Path path = PathOf(id);
  ASSIGN_OR_RETURN(
      File file, Exists(path) ? File::OpenOrCreate(path) : File::Create(path, Access::kOwnerOnly));
  return &open_.emplace(id, std::move(file)).first->second;
}

uint64_t TensorStore::HeldBytes(uint64_t id) {
  if (folder_.empty()) return in_memory_.contains(id) ? in_memory_[id].size() : 0;
  if (!Exists(PathOf(id))) return 0;
  const Result<const File*> file = Open(id);
  const Result<uint64_t> size = file.ok() ? (*file)->Size() : file.status();
  return size.ok() ? *size : 0;
}

Status TensorStore::ReadAt(uint64_t id, uint64_t offset, MutableBytes target) {
  if (folder_.empty()) {
    if (HeldBytes(id) < offset + target.size()) return DataLoss("it is cut short");
    Copy(AsBytes(in_memory_[id]).subspan(offset, target.size()), target);
    return {};
  }
  ASSIGN_OR_RETURN(const File* file, Open(id));
  return file->ReadAt(offset, target);
}

Status TensorStore::WriteAt(uint64_t id, uint64_t offset, ByteView bytes) {
  if (folder_.empty()) {
    in_memory_[id].resize(offset);
    in_memory_[id] += AsText(bytes);
    return {};
  }
  ASSIGN_OR_RETURN(const File* file, Open(id));
  return file->WriteAt(offset, bytes);
}

bool TensorStore::IsWhole(uint64_t id, const TensorType& type) {
  return HeldBytes(id) == type.bytes() + sizeof(uint64_t);
}

uint32_t TensorStore::NextChunk(uint64_t id, const TensorType& type) {
  const uint64_t size = HeldBytes(id);
  if (size > type.bytes()) return 0;
  const uint64_t chunks = size / ChunkAt(type, 0).decoded_bytes();
  return static_cast<uint32_t>(std::min<uint64_t>(chunks, ChunkCount(type) - 1));
}

Status TensorStore::Write(uint64_t id, const TensorType& type, uint32_t index, ByteView values) {
  if (index == 0) Drop(id);
  if (index == 0 && folder_.empty()) in_memory_[id].reserve(type.bytes() + sizeof(uint64_t));
  return WriteAt(id, OffsetOf(ChunkAt(type, index)), values);
}

Status TensorStore::Read(uint64_t id, const Chunk& chunk, Buffer& values) {
  return ReadAt(id, OffsetOf(chunk), values.Reset(chunk.decoded_bytes()));
}

Result<uint64_t> TensorStore::Checksum(uint64_t id, const TensorType& type, const Visitor& visit) {
  uint64_t checksum = id;
  Buffer values;
  for (uint32_t index = 0; index < ChunkCount(type); ++index) {
    const Chunk chunk = ChunkAt(type, index);
    RETURN_IF_ERROR(Read(id, chunk, values));
    checksum = Hash64(values.bytes(), checksum);
    visit(chunk, values.bytes());
  }
  return checksum;
}

Status TensorStore::Seal(uint64_t id, const TensorType& type, std::string_view digest) {
  std::string hashes;
  ASSIGN_OR_RETURN(const uint64_t checksum,
                   Checksum(id, type, [&](const Chunk& /*chunk*/, ByteView values) {
                     hashes += Sha256(AsText(values));
                   }));
  if (TensorDigest(hashes) == digest) return WriteAt(id, type.bytes(), BytesOf(checksum));
  Drop(id);
  return DataLoss("its values are not those that were published");
}

Status TensorStore::ForEachChunk(uint64_t id, const TensorType& type, const Visitor& visit) {
  uint64_t expected = 0;
  if (!IsWhole(id, type)) return DataLoss("it is gone");
  RETURN_IF_ERROR(ReadAt(id, type.bytes(), MutableBytesOf(expected)));
  ASSIGN_OR_RETURN(const uint64_t checksum, Checksum(id, type, visit));
  if (checksum == expected) return {};
  Drop(id);
  return DataLoss("it fails its checksum");
}

void TensorStore::Drop(uint64_t id) {
  in_memory_.erase(id);
  open_.erase(id);
  if (!folder_.empty()) Discard(PathOf(id));
}

void TensorStore::KeepOnly(const std::function<bool(uint64_t id)>& is_used) {
  std::erase_if(in_memory_, [&](const auto& entry) { return !is_used(entry.first); });
  if (folder_.empty()) return;
  for (const Path& file : EntriesOf(folder_)) {
    const std::string name = ToUtf8(file.filename());
    uint64_t id = 0;
    std::from_chars(name.data(), name.data() + name.size(), id, 16);
    if (name.ends_with(kValuesExtension) && !is_used(id)) Drop(id);
  }
}

}  // namespace fedpress::internal
