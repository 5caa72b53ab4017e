#include "client/session/frozen_cache.h"

#include "core/errors.h"

namespace fedpress::internal {
namespace {

constexpr const char* kPartialExtension = ".partial";

}  // namespace

Path FrozenCache::PathOf(uint64_t id, std::string_view extension) const {
  return folder_.frozen_folder() / fmt::format("{:016x}{}", id, extension);
}

bool FrozenCache::Has(uint64_t id) const {
  return folder_.enabled() ? Exists(PathOf(id)) : in_memory_.contains(id);
}

uint32_t FrozenCache::HeldChunks(uint64_t id) {
  if (!folder_.enabled()) return arriving_id_ == id ? static_cast<uint32_t>(arriving_.size()) : 0;
  if (!partial_ || partial_->id != id) ReadPartial(id);
  return partial_ ? static_cast<uint32_t>(partial_->offsets.size() - 1) : 0;
}

uint64_t FrozenCache::HeldBytes(uint64_t id) const {
  if (!folder_.enabled()) return 0;
  const Result<File> file = File::Open(PathOf(id, kPartialExtension));
  const Result<uint64_t> bytes = file.ok() ? file->Size() : file.status();
  return bytes.ok() ? *bytes : 0;
}

void FrozenCache::ReadPartial(uint64_t id) {
  partial_.reset();
  const Path path = PathOf(id, kPartialExtension);
  Result<SharedFile> file = Exists(path) ? SharedFileOf(File::OpenOrCreate(path)) : NotFound("");
  if (!file.ok()) return;
  std::vector<uint64_t> offsets;
  StateReader reader(*file);
  for (Buffer record; reader.status().ok(); reader.Bytes(record))
    offsets.push_back(reader.next().offset);
  if (!offsets.empty()) partial_ = Partial{id, *std::move(file), std::move(offsets)};
}

Status FrozenCache::Add(uint64_t id, uint32_t index, uint32_t count, ByteView record) {
  const bool is_last = index + 1 == count;
  if (!folder_.enabled()) {
    arriving_id_ = id;
    arriving_.resize(index);
    arriving_.emplace_back(AsText(record));
    if (is_last) in_memory_[id] = std::exchange(arriving_, {});
    return {};
  }
  const Path path = PathOf(id, kPartialExtension);
  if (index == 0) {
    Discard(path);
    ASSIGN_OR_RETURN(SharedFile file, SharedFileOf(File::Create(path, Access::kOwnerOnly)));
    const StateWriter start(file, StateFormat::kWholeTensors);
    RETURN_IF_ERROR(start.status());
    partial_ = Partial{id, std::move(file), {start.next().offset}};
  }
  if (!partial_ || partial_->id != id) return {};  // An earlier run has finished it.
  StateWriter writer(FieldPlace{partial_->file, partial_->offsets.at(index)});
  writer.Bytes(record);
  RETURN_IF_ERROR(writer.status());
  partial_->offsets.resize(index + 1);
  partial_->offsets.push_back(writer.next().offset);
  if (!is_last) return {};
  partial_.reset();
  RETURN_IF_ERROR(writer.next().file->Truncate(writer.next().offset));
  RETURN_IF_ERROR(writer.next().file->Sync());
  return ReplaceWith(PathOf(id), path);
}

Status FrozenCache::Read(uint64_t id, const std::function<Status(ByteView)>& visit) {
  if (!folder_.enabled()) {
    for (const std::string& record : in_memory_[id]) RETURN_IF_ERROR(visit(AsBytes(record)));
    return visit({});
  }
  Status read = ReadStateFile(PathOf(id), [&](StateReader& reader) -> Status {
    Buffer record;
    while (reader.has_more()) {
      reader.Bytes(record);
      RETURN_IF_ERROR(visit(record.bytes()));
    }
    return visit({});
  });
  if (!read.ok()) folder_.WarnOfDamage(PathOf(id), read);
  return read;
}

void FrozenCache::NoteUse(uint64_t job_id, const Manifest& manifest) {
  std::set<uint64_t>& ids = ids_by_job_[job_id];
  ids.clear();
  for (const ManifestEntry& entry : manifest) ids.insert(entry.content_id);
}

void FrozenCache::DropUnused() {
  std::set<uint64_t> ids = ids_by_job_[folder_.job_id()];
  for (const uint64_t job_id : folder_.other_jobs())
    ids.insert(ids_by_job_[job_id].begin(), ids_by_job_[job_id].end());
  std::erase_if(in_memory_, [&](const auto& entry) { return !ids.contains(entry.first); });
  if (!folder_.enabled()) return;
  partial_.reset();
  std::set<Path> kept;
  for (const uint64_t id : ids) kept.insert(PathOf(id));
  for (const Path& file : EntriesOf(folder_.frozen_folder())) {
    if (file.extension() == kPartialExtension ||
        (file.extension() == ".tensor" && !kept.contains(file)))
      Discard(file);
  }
}

}  // namespace fedpress::internal
