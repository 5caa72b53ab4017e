// Updates on disk, still encoded, one file each: the chunk records as they arrived, the offset of
// each, the participant as JSON, and a footer.

#ifndef FEDPRESS_SERVER_STORAGE_SPOOL_H_
#define FEDPRESS_SERVER_STORAGE_SPOOL_H_

#include <optional>
#include <string_view>
#include <vector>

#include "compression/frame.h"
#include "core/file.h"
#include "server/storage/records.h"
#include "server/storage/spare_files.h"

namespace fedpress {

inline constexpr std::string_view kSpoolExtension = ".update";

// A hash, because a client's name is not ours to put in a path.
std::string SpoolFileName(const std::string& client);

// Leaves no trace unless it is published.
class SpoolWriter {
 public:
  // The draft goes in `folder`, since an upload may outlast the round that it began in.
  static Result<SpoolWriter> Create(const Path& folder, Participant participant,
                                    SpareFiles* spares = nullptr);

  // `frame` is whole records that have been verified.
  Status Append(ByteView frame);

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

// Holds nothing of the update in memory. Thread-safe.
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

  Result<ChunkRecord> ReadFrom(const File& file, uint64_t position, Buffer& memory) const;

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
