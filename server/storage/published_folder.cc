#include "server/storage/published_folder.h"

#include <algorithm>
#include <system_error>

#include "core/errors.h"
#include "server/storage/snapshot.h"

namespace fedpress {
namespace {

Status CopyDurably(const Path& from, const Path& to) {
  ASSIGN_OR_RETURN(const File source, File::Open(from));
  ASSIGN_OR_RETURN(const Mapping contents, source.Map());
  return WriteFile(to, AsText(contents.bytes));
}

}  // namespace

Result<PublishedRecord> PublishedFolder::Read() const {
  const Path path = folder() / kPublishedRecordFile;
  if (!Exists(path)) return PublishedRecord();
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxRecordBytes));
  return Within(FromJson<PublishedRecord>(text), "{}", path.string());
}

Result<StoredFile> PublishedFolder::Keep(const StoredFile& master) const {
  StoredFile kept{Path(kPublishedFolder) / (master.sha256 + ".safetensors"), master.sha256};
  const Path from = state_folder_ / master.path;
  const Path to = state_folder_ / kept.path;
  if (Exists(to)) return kept;
  RETURN_IF_ERROR(MakeDirectories(folder()));
  std::error_code no_link;  // Some file systems have none.
  create_hard_link(from, to, no_link);
  RETURN_IF_ERROR(no_link ? CopyDurably(from, to) : SyncDirectory(folder()));
  return kept;
}

Status PublishedFolder::Write(const PublishedRecord& record) const {
  RETURN_IF_ERROR(WriteFile(folder() / kPublishedRecordFile, ToJson(record)));
  DiscardDrafts(folder());
  ASSIGN_OR_RETURN(const std::vector<Path> files, ListDirectory(folder()));
  for (const Path& file : files) {
    const auto is_it = [&](const Checkpoint& model) { return model.master.sha256 == file.stem(); };
    if (file.extension() == ".safetensors" && std::ranges::none_of(record.models, is_it))
      Discard(file);
  }
  return {};
}

}  // namespace fedpress
