#include "server/transfer/encoded_model.h"

#include <algorithm>

#include "compression/chunking.h"
#include "compression/frame.h"
#include "core/errors.h"
#include "core/hash.h"
#include "server/system/free_memory.h"
#include "server/transfer/spilling_buffer.h"

namespace fedpress {
namespace {

// Moves the shortest runs into one block of memory, since each on its own has as much overhead as
// contents.
void PackShortRuns(std::span<const uint32_t> positions, std::vector<Mapping>& records) {
  constexpr size_t kShortRunBytes = 1024;
  std::vector<Mapping*> runs;
  size_t bytes = 0;
  for (const uint32_t position : positions) {
    if (records[position].bytes.size() > kShortRunBytes) continue;
    runs.push_back(&records[position]);
    bytes += records[position].bytes.size();
  }
  const auto block = std::make_shared<Buffer>(bytes);
  MutableBytes room = block->bytes();
  for (Mapping* run : runs) {
    Copy(run->bytes, room);
    *run = {room.first(run->bytes.size()), block};
    room = room.subspan(run->bytes.size());
  }
}

}  // namespace

Result<std::vector<Mapping>> EncodedModel::Records(const Manifest& manifest) {
  const MutexLock lock(mutex_);
  std::vector<Mapping> records(manifest.size());
  std::vector<uint32_t> missing;
  for (uint32_t position = 0; position < manifest.size(); ++position) {
    const ManifestEntry& entry = manifest[position];
    if (const Encoding* found = Find(position, *entry.download)) {
      records[position] = found->records;
    } else if (entry.role != Role::kLocal && values_.Find(entry.name)) {
      missing.push_back(position);
    }
  }
  if (missing.empty()) return records;

  std::vector<DownloadFault> faults(missing.size());
  RETURN_IF_ERROR(context_.pool.ParallelFor(missing.size(), [&](size_t i) -> Status {
    ASSIGN_OR_RETURN(records[missing[i]],
                     EncodeAndCheck(missing[i], manifest[missing[i]], faults[i]));
    return {};
  }));
  RETURN_IF_ERROR(context_.check_unchanged(values_.checksums()));
  std::erase_if(faults, [](const DownloadFault& fault) { return fault.entry == nullptr; });
  for (const std::string& line : context_.warnings->LinesFor(faults)) context_.warn(line);

  PackShortRuns(missing, records);
  encodings_.reserve(encodings_.size() + missing.size());
  for (const uint32_t position : missing)
    encodings_.push_back({position, manifest[position].download, records[position]});
  std::ranges::sort(encodings_, {}, &Encoding::position);
  ReturnFreeMemoryAfter(missing.size());
  return records;
}

const EncodedModel::Encoding* EncodedModel::Find(uint32_t position, const CodecSpec& spec) const {
  for (const Encoding& encoding :
       std::ranges::equal_range(encodings_, position, {}, &Encoding::position)) {
    if (encoding.spec->text == spec.text) return &encoding;
  }
  return nullptr;
}

// Leaves `fault` alone if there is none.
Result<Mapping> EncodedModel::EncodeAndCheck(uint32_t position, const ManifestEntry& entry,
                                             DownloadFault& fault) const {
  Result<Mapping> encoded = Encode(position, entry, *entry.download);
  if (encoded.status().code() == StatusCode::kInvalidArgument) {
    fault = {.entry = &entry, .failure = encoded.status().message()};
    return Encode(position, entry, NoCompression());
  }
  if (!encoded.ok() || entry.download->info.lossless) return encoded;
  // A plug-in that cannot decode its own bytes is for its clients to report.
  const Result<double> error = OrdinaryError(entry, values_.At(entry.name), encoded->bytes);
  if (error.ok() && *error > kHarmfulError) fault = {.entry = &entry, .error = *error};
  return encoded;
}

Result<Mapping> EncodedModel::Encode(uint32_t position, const TensorSlot& slot,
                                     const CodecSpec& spec) const {
  const SharedModel::Values tensor = values_.At(slot.name);
  ASSIGN_OR_RETURN(const TensorEncoder encoder,
                   TensorEncoder::Plan(spec, {.type = slot.type,
                                              .held_as = tensor.dtype,
                                              .values = tensor.bytes,
                                              .seed = Hash64(slot.name, seed_)}));
  SpillingBuffer records(context_.scratch_folder);
  for (uint32_t index = 0; index < encoder.chunk_count(); ++index) {
    ASSIGN_OR_RETURN(const ByteView payload, encoder.Encode(index));
    RETURN_IF_ERROR(records.Append(SerializeRecord({position, index, spec.info.id, payload})));
  }
  return records.Finish();
}

}  // namespace fedpress
