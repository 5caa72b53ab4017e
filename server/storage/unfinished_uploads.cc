#include "server/storage/unfinished_uploads.h"

#include <tuple>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"

namespace fedpress {
namespace {

constexpr const char* kBookmarkExtension = ".bookmark";

struct StoredBookmark {
  UploadKey key;
  uint64_t bytes = 0;
  // Of the records' checksums. A draft that has lost writes may hold another update's sound records
  // in their place, since files are reused.
  uint64_t digest = 0;
};

Path DraftBeside(Path bookmark) { return bookmark.replace_extension(DraftFile::kExtension); }

void DiscardWithDraft(const Path& bookmark) {
  Discard(DraftBeside(bookmark));
  Discard(bookmark);
}

Result<StoredBookmark> ReadBookmark(const Path& path) {
  ASSIGN_OR_RETURN(const File file, File::Open(path));
  StoredBookmark stored;
  RETURN_IF_ERROR(file.ReadAt(0, MutableBytesOf(stored)));
  return stored;
}

Result<Mapping> ReadMarkedRecords(const Path& bookmark) {
  ASSIGN_OR_RETURN(const StoredBookmark stored, ReadBookmark(bookmark));
  ASSIGN_OR_RETURN(const File draft, File::Open(DraftBeside(bookmark)));
  ASSIGN_OR_RETURN(Mapping records, draft.Map());
  if (stored.bytes > records.bytes.size()) return DataLoss("the draft is cut short");
  records.bytes = records.bytes.first(stored.bytes);
  uint64_t digest = 0;
  for (ByteView rest = records.bytes; !rest.empty();) {
    ASSIGN_OR_RETURN(const ChunkRecord record, TakeRecord(rest));
    digest = Hash64(record.checksum, digest);
  }
  if (digest != stored.digest) return DataLoss("the draft has other records");
  return records;
}

}  // namespace

UploadKey UploadKey::Of(uint64_t version, const std::string& client, uint64_t update_id,
                        uint64_t manifest_id) {
  UploadKey key{version};
  Sha256(fmt::format("{} {} {}", update_id, manifest_id, client))
      .copy(key.rest.data(), key.rest.size());
  return key;
}

Bookmark::Bookmark(const Path& draft, const UploadKey& key)
    : path_(Path(draft).replace_extension(kBookmarkExtension)), key_(key) {}

Bookmark::~Bookmark() {
  if (is_written_) Discard(path_);
}

void Bookmark::Add(const ChunkRecord& record) { digest_ = Hash64(record.checksum, digest_); }

// The file is opened each time, so that an upload holds no second descriptor.
void Bookmark::Write(uint64_t bytes) {
  const Result<File> file = File::OpenOrCreate(path_);
  if (!file.ok()) return;
  is_written_ = true;
  std::ignore = file->WriteAt(0, BytesOf(StoredBookmark{key_, bytes, digest_}));
}

void UnfinishedUploads::Adopt(const std::vector<Path>& earlier_epochs, const Path& epoch) {
  const MutexLock lock(mutex_);
  for (const Path& earlier : earlier_epochs) {
    for (const Path& file : EntriesOf(earlier)) {
      if (file.extension() != kBookmarkExtension) continue;
      const Result<StoredBookmark> stored = ReadBookmark(file);
      const Path moved = epoch / file.filename();
      std::error_code error;
      rename(DraftBeside(file), DraftBeside(moved), error);
      if (!error) rename(file, moved, error);
      if (!error && stored.ok() && bookmarks_.emplace(stored->key, moved).second) continue;
      Discard(file);
      DiscardWithDraft(moved);
    }
  }
}

Mapping UnfinishedUploads::Take(const UploadKey& key) {
  MutexLock lock(mutex_);
  const auto found = bookmarks_.extract(key);
  lock.Unlock();
  if (!found) return {};
  Result<Mapping> records = ReadMarkedRecords(found.mapped());
  DiscardWithDraft(found.mapped());
  return records.ok() ? *std::move(records) : Mapping();
}

void UnfinishedUploads::KeepOnly(const std::set<uint64_t>& versions) {
  const MutexLock lock(mutex_);
  std::erase_if(bookmarks_, [&](const auto& entry) {
    if (versions.contains(entry.first.version)) return false;
    DiscardWithDraft(entry.second);
    return true;
  });
}

}  // namespace fedpress
