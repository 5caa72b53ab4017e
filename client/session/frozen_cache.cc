#include "client/session/frozen_cache.h"

#include "core/errors.h"

namespace fedpress::internal {

Path FrozenCache::PathOf(uint64_t id) const {
  return folder_.frozen_folder() / fmt::format("{:016x}.tensor", id);
}

bool FrozenCache::Has(uint64_t id) const {
  return folder_.enabled() ? Exists(PathOf(id)) : in_memory_.contains(id);
}

Status FrozenCache::Add(uint64_t id, uint32_t index, uint32_t count, ByteView record) {
  const bool is_last = index + 1 == count;
  if (!folder_.enabled()) {
    arriving_.resize(index);
    arriving_.emplace_back(AsText(record));
    if (is_last) in_memory_[id] = std::exchange(arriving_, {});
    return {};
  }
  if (index == 0) {
    ASSIGN_OR_RETURN(DraftFile draft, DraftFile::Create(PathOf(id), Access::kOwnerOnly));
    writer_.emplace(draft_.emplace(std::move(draft)).file());
  }
  writer_.value().Bytes(record);
  RETURN_IF_ERROR(writer_->status());
  return is_last ? draft_->Publish() : Status();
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

void FrozenCache::KeepOnly(const std::set<uint64_t>& ids) {
  std::erase_if(in_memory_, [&](const auto& entry) { return !ids.contains(entry.first); });
  if (!folder_.enabled()) return;
  std::set<Path> kept;
  for (const uint64_t id : ids) kept.insert(PathOf(id));
  const Result<std::vector<Path>> files = ListDirectory(folder_.frozen_folder());
  for (const Path& file : files.ok() ? *files : std::vector<Path>()) {
    if (file.extension() == ".tensor" && !kept.contains(file)) Discard(file);
  }
}

}  // namespace fedpress::internal
