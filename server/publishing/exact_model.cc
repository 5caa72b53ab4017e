#include "server/publishing/exact_model.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "compression/chunking.h"
#include "compression/exact_chunk.h"
#include "compression/publication.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/transfer/spilling_buffer.h"

namespace fedpress {

ExactModel::ExactModel(const MappedModel& file, std::span<const TensorSlot> tensors)
    : values_(file), tensors_(tensors), digests_(tensors.size() * kDigestBytes, '\0') {}

Result<ExactModel> ExactModel::Of(const MappedModel& file, std::span<const TensorSlot> tensors,
                                  ThreadPool& pool) {
  ExactModel model(file, tensors);
  for (uint32_t position = 0; position < tensors.size(); ++position) {
    const TensorSlot& slot = tensors[position];
    const auto found = file.tensors.find(slot.name);
    if (!IsPublished(slot) || found == file.tensors.end()) continue;
    if (found->second.type != slot.MasterType())
      return DataLoss("expected tensor {} as {}", Quoted(slot.name), slot.MasterType().ToString());
    std::vector<std::string> hashes(ChunkCount(slot.type));
    RETURN_IF_ERROR(pool.ParallelFor(hashes.size(), [&](size_t index) {
      thread_local Buffer memory;
      const Chunk chunk = ChunkAt(slot.type, static_cast<uint32_t>(index));
      hashes[index] = Sha256(AsText(model.ValuesOf(position, chunk, memory)));
      return Status();
    }));
    model.digests_.replace(position * kDigestBytes, kDigestBytes,
                           TensorDigest(fmt::to_string(fmt::join(hashes, ""))));
    model.GiveBackPages(position);
  }
  return model;
}

std::string_view ExactModel::digest(uint32_t position) const {
  return std::string_view(digests_).substr(position * kDigestBytes, kDigestBytes);
}

uint64_t ExactModel::id(uint32_t position) const { return IdOfDigest(digest(position)); }

ByteView ExactModel::ValuesOf(uint32_t position, const Chunk& chunk, Buffer& memory) const {
  const auto [dtype, bytes] = values_.At(tensors_[position].name);
  const ByteView stored = Slice(bytes, dtype, chunk);
  if (dtype == chunk.dtype) return stored;
  Convert(dtype, stored, chunk.dtype, memory.Reset(chunk.decoded_bytes()));
  return memory.bytes();
}

// The kernel keeps them in its cache, but they no longer count as the server's memory.
void ExactModel::GiveBackPages(uint32_t position) const {
  const ByteView bytes = values_.At(tensors_[position].name).bytes;
  const size_t into_page =
      reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<size_t>(::getpagesize());
  ::madvise(const_cast<std::byte*>(bytes.data() - into_page), bytes.size() + into_page,
            MADV_DONTNEED);
}

Result<Mapping> ExactModel::Encode(uint32_t position, const ExactModel* base, const Path& folder,
                                   ThreadPool& pool) const {
  constexpr uint32_t kChunksAtOnce = 32;
  const TensorType& type = tensors_[position].type;
  SpillingBuffer records(folder);
  for (uint32_t first = 0; first < ChunkCount(type); first += kChunksAtOnce) {
    std::vector<ExactChunk> batch(std::min(kChunksAtOnce, ChunkCount(type) - first));
    RETURN_IF_ERROR(pool.ParallelFor(batch.size(), [&](size_t i) -> Status {
      thread_local Buffer memory;
      thread_local Buffer base_memory;
      const Chunk chunk = ChunkAt(type, first + static_cast<uint32_t>(i));
      const ByteView before =
          base != nullptr ? base->ValuesOf(position, chunk, base_memory) : ByteView();
      ASSIGN_OR_RETURN(batch[i], EncodeExactly(chunk, ValuesOf(position, chunk, memory), before));
      return {};
    }));
    for (uint32_t i = 0; i < batch.size(); ++i) {
      RETURN_IF_ERROR(records.Append(
          SerializeRecord({position, first + i, batch[i].codec, AsBytes(batch[i].payload)})));
    }
  }
  GiveBackPages(position);
  if (base != nullptr) base->GiveBackPages(position);
  return records.Finish();
}

}  // namespace fedpress
