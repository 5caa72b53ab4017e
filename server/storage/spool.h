// Updates on disk, still encoded, one file each: the chunk records as they arrived, the offset of
// each, the participant as JSON, and a footer.

#ifndef FEDPRESS_SERVER_STORAGE_SPOOL_H_
#define FEDPRESS_SERVER_STORAGE_SPOOL_H_

#include <optional>
#include <string_view>
#include <vector>

#include "compression/frame.h"
#include "core/file.h"
#include "core/mutex.h"
#include "server/storage/records.h"

namespace fedpress {

inline constexpr std::string_view kSpoolExtension = ".update";

// The name is a hash, because a client's own name may not be safe in a path.
std::string SpoolFileName(const std::string& client);

// The files of the last round's spool, for the next round's updates to overwrite. That costs the
// kernel far less than finding new pages and blocks. Thread-safe.
class SpareFiles {
 public:
  // Moves these files out of their spool, and deletes the spares that were not used.
  void Keep(const std::vector<Path>& files, const Path& epoch_folder);
  void Drop();

  // Reuses a spare file if there is one, so the draft may hold old bytes.
  Result<DraftFile> Draft(const Path& destination);

 private:
  Mutex mutex_;
  std::optional<ScratchFolder> folder_ FEDPRESS_GUARDED_BY(mutex_);
  std::vector<Path> files_ FEDPRESS_GUARDED_BY(mutex_);
};

// Writes one update. It leaves no file behind unless it is published.
class SpoolWriter {
 public:
  // The draft goes in `folder`, since an upload may outlast the round that it began in.
  static Result<SpoolWriter> Create(const Path& folder, Participant participant,
                                    SpareFiles* spares = nullptr);

  // `frame` is whole records that have been verified.
  Status Append(ByteView frame);

  DraftFile& draft() { return draft_; }

  // The slow part of storing: finishes the file and syncs it.
  Status Seal();

  // The quick part, after which the update survives a crash.
  Status Publish(const Path& spool_folder);

 private:
  SpoolWriter(DraftFile draft, Participant participant)
      : draft_(std::move(draft)), participant_(std::move(participant)) {}

  DraftFile draft_;
  Participant participant_;
  std::vector<uint64_t> offsets_ = {0};  // Of each record, and of their end.
};

// Reads one update, and holds none of its chunks in memory. Thread-safe.
class SpooledUpdate {
 public:
  static Result<SpooledUpdate> Open(const Path& path);

  const Participant& participant() const { return participant_; }
  const Path& path() const { return path_; }

  // Gives up its descriptor. From now on each read opens the file.
  void Close() { file_.reset(); }

  // Reads all of it. Fails with kDataLoss if it is damaged, and with kNotFound for a codec that
  // `registry` lacks.
  Status Verify(const CodecRegistry& registry) const;

  // The update's record number `position`, checked against its checksum. It points into `memory`.
  Result<ChunkRecord> Read(uint64_t position, Buffer& memory) const;

 private:
  SpooledUpdate(File file, Participant participant, uint64_t records)
      : path_(file.path()),
        file_(std::move(file)),
        participant_(std::move(participant)),
        records_(records) {}

  Path path_;
  std::optional<File> file_;
  Participant participant_;
  uint64_t records_;
};

// In order of client name, which is the order of the fold. There may be more of them than the
// process can have open.
Result<std::vector<SpooledUpdate>> OpenSpooledUpdates(const std::vector<Path>& paths);
std::vector<Participant> ParticipantsOf(const std::vector<SpooledUpdate>& updates);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_STORAGE_SPOOL_H_
