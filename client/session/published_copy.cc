#include "client/session/published_copy.h"

#include <set>
#include <utility>

#include "client/session/app_weights.h"
#include "client/session/statement_check.h"
#include "compression/exact_chunk.h"
#include "compression/flatbuffer.h"
#include "compression/publication.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "proto/protocol.h"

namespace fedpress::internal {
namespace {

constexpr const char* kStatementFile = "statement";

// So that a request stays under any limit on its size.
constexpr size_t kMostTensorsAtOnce = 10'000;

}  // namespace

PublishedCopy::PublishedCopy(const ClientOptions& options, const StateFolder& folder,
                             std::string job)
    : options_(options),
      state_(folder),
      asked_job_(std::move(job)),
      folder_(folder.enabled() ? folder.published_folder(Hash64(asked_job_)) : Path()),
      tensors_(folder_) {
  if (folder_.empty() || !Exists(folder_ / kStatementFile)) return;
  DiscardDrafts(folder_);
  const Status read =
      ReadStateFile(folder_ / kStatementFile, [this](StateReader& reader) -> Status {
        std::string statement = reader.Text();
        std::string manifest = reader.Text();
        std::string digests = reader.Text();
        const std::string bases = reader.Text();
        RETURN_IF_ERROR(Use(std::move(statement), std::move(manifest), std::move(digests)));
        if (bases.size() == bases_.size() * sizeof(uint64_t))
          Copy(AsBytes(bases), std::as_writable_bytes(std::span(bases_)));
        return {};
      });
  if (!read.ok()) state_.WarnOfDamage(folder_ / kStatementFile, read);
}

uint64_t PublishedCopy::version() const { return ids_.empty() ? 0 : IdOfHash(statement_.model); }

std::string_view PublishedCopy::DigestOf(uint32_t position) const {
  return std::string_view(digests_).substr(position * kDigestBytes, kDigestBytes);
}

Status PublishedCopy::Find(Transport& transport, const std::stop_token& stop) {
  v1::CheckInRequest request;
  request.set_protocol_version(kPublishingProtocolVersion);
  request.set_wants_published_model(true);
  request.set_job(asked_job_);
  request.set_held_version(version());
  request.set_held_manifest_id(IdOfHash(Sha256(manifest_bytes_)));
  request.mutable_attributes()->insert(options_.attributes.begin(), options_.attributes.end());
  const Result<v1::CheckInResponse> answer = transport.CheckIn(request, stop);
  if (answer.status().message().starts_with("the client speaks protocol version"))
    return FailedPrecondition("the server is of a version that cannot publish models; update it");
  RETURN_IF_ERROR(answer.status());
  const v1::Publication& publication = answer->publication();
  if (!publication.why_none().empty()) return NotFound("{}", publication.why_none());
  return Within(Accept(publication), "the published model is refused");
}

Status PublishedCopy::Accept(const v1::Publication& publication) {
  ASSIGN_OR_RETURN(const schema::StatementT offered,
                   CheckStatement(publication, asked_job_, options_));
  const bool is_earlier = offered.issued_ms < statement_.issued_ms;
  // A relay may be a moment behind, so this is worth another attempt.
  if (is_earlier && offered.model != statement_.model) {
    return Unavailable("it is of round {}, and was signed before the one of round {} that is held",
                       offered.round, statement_.round);
  }
  if (!is_earlier && publication.statement() != statement_bytes_) {
    std::vector<uint64_t> held = bases_;
    for (uint32_t position = 0; position < ids_.size(); ++position) {
      if (tensors_.IsWhole(ids_[position], manifest_[position].type))
        held[position] = ids_[position];
    }
    const bool has_manifest =
        publication.manifest().empty() || publication.manifest() == manifest_bytes_;
    RETURN_IF_ERROR(Use(publication.statement(),
                        has_manifest ? manifest_bytes_ : publication.manifest(),
                        publication.digests().empty() ? digests_ : publication.digests()));
    for (uint32_t position = 0; has_manifest && position < ids_.size(); ++position)
      bases_[position] = held[position] != ids_[position] ? held[position] : 0;
    Save();
  }
  CountUses();
  tensors_.KeepOnly([this](uint64_t id) { return uses_.contains(id); });
  token_ = publication.token();
  return {};
}

// Changes nothing unless the three belong together.
Status PublishedCopy::Use(std::string statement, std::string manifest, std::string digests) {
  ASSIGN_OR_RETURN(schema::StatementT parsed, Parsed<schema::StatementT>(AsBytes(statement)));
  if (ModelHash(manifest, digests) != parsed.model)
    return DataLoss("its list of tensors is not the one that was signed");
  ASSIGN_OR_RETURN(Manifest entries, ParseManifest(AsBytes(manifest), options_.registry));
  if (digests.size() != entries.size() * kDigestBytes)
    return DataLoss("expected a digest for each of its {} tensors", entries.size());
  statement_bytes_ = std::move(statement);
  statement_ = std::move(parsed);
  manifest_bytes_ = std::move(manifest);
  manifest_ = std::move(entries);
  digests_ = std::move(digests);
  ids_ = IdsOfDigests(digests_);
  bases_.assign(ids_.size(), 0);
  return {};
}

void PublishedCopy::Save() {
  if (folder_.empty()) return;
  Status saved = MakeDirectories(folder_);
  if (saved.ok()) {
    saved = WriteStateFile(folder_ / kStatementFile, [this](StateWriter& writer) {
      writer.Text(statement_bytes_);
      writer.Text(manifest_bytes_);
      writer.Text(digests_);
      writer.Bytes(std::as_bytes(std::span(bases_)));
    });
  }
  if (!saved.ok()) Warn("the published model will not survive a restart: " + saved.message());
}

void PublishedCopy::Warn(const std::string& message) const {
  if (options_.log) options_.log(LogLevel::kWarning, message);
}

void PublishedCopy::CountUses() {
  uses_.clear();
  for (const uint64_t id : ids_) ++uses_[id];
  for (const uint64_t id : bases_) ++uses_[id];
}

// Each goes as soon as its tensor has come, so the copy never takes much more than one model.
void PublishedCopy::DropBase(uint32_t position) {
  const uint64_t base = std::exchange(bases_[position], 0);
  if (base != 0 && --uses_[base] == 0) tensors_.Drop(base);
}

std::vector<uint32_t> PublishedCopy::Missing(const Model& weights) {
  std::vector<uint32_t> missing;
  std::set<uint64_t> ids;
  for (uint32_t position = 0; position < manifest_.size(); ++position) {
    const ManifestEntry& entry = manifest_[position];
    if (!IsPublished(entry) || TensorsOf(entry, weights).empty()) continue;
    const bool is_held = tensors_.IsWhole(ids_[position], entry.type);
    if (is_held || !tensors_.IsWhole(bases_[position], entry.type)) DropBase(position);
    if (!is_held && ids.insert(ids_[position]).second) missing.push_back(position);
  }
  return missing;
}

Status PublishedCopy::Adopt(uint32_t position, ByteView values) {
  const TensorType& type = manifest_[position].type;
  const auto chunk_of = [&](uint32_t index) {
    return Slice(values, type.dtype(), ChunkAt(type, index));
  };
  std::string hashes;
  for (uint32_t index = 0; index < ChunkCount(type); ++index)
    hashes += Sha256(AsText(chunk_of(index)));
  const std::string digest = TensorDigest(hashes);
  const uint64_t id = IdOfDigest(digest);
  // Under an id that is in use, only the published values may be stored.
  if (digest != DigestOf(position)) {
    if (!manifest_[position].IsUploaded() || uses_.contains(id)) return {};
    bases_[position] = id;
    ++uses_[id];
  }
  for (uint32_t index = 0; index < ChunkCount(type); ++index)
    RETURN_IF_ERROR(tensors_.Write(id, type, index, chunk_of(index)));
  return tensors_.Seal(id, type, digest);
}

Status PublishedCopy::Download(std::vector<uint32_t> positions, Transport& transport,
                               Headway& headway, const std::stop_token& stop) {
  positions.resize(std::min(positions.size(), kMostTensorsAtOnce));
  v1::DownloadRequest request;
  request.set_token(token_);
  v1::PublishedTensors& wanted = *request.mutable_published();
  wanted.set_version(version());
  for (const uint32_t position : positions) {
    wanted.add_positions(position);
    wanted.add_ids(ids_[position]);
    wanted.add_bases(bases_[position]);
  }
  wanted.set_held_chunks(tensors_.NextChunk(wanted.ids(0), manifest_[positions[0]].type));

  Cursor cursor{std::move(positions), 0, wanted.held_chunks(), wanted.held_chunks() > 0};
  Progress progress{Direction::kDownload};
  bool has_moved_on = false;
  const auto on_header = [&](const v1::DownloadHeader& header) {
    has_moved_on = header.cancelled();
    progress.bytes_done = header.skipped_bytes();
    progress.bytes_total = header.total_bytes();
    return Status();
  };
  const auto on_frame = [&](ByteView frame) -> Status {
    progress.bytes_done += frame.size();
    while (!frame.empty()) {
      ASSIGN_OR_RETURN(const ChunkRecord record, TakeRecord(frame));
      RETURN_IF_ERROR(Take(record, cursor));
    }
    headway.NoteFrameReceived();
    if (options_.progress) options_.progress(progress);
    return {};
  };
  const Status downloaded = transport.Download(request, on_header, on_frame, stop);
  if (cursor.starts_over) {
    Warn(downloaded.message() + "; it is fetched again, whole");
    return {};
  }
  RETURN_IF_ERROR(downloaded);
  if (cursor.tensor == cursor.positions.size()) return {};
  if (!has_moved_on) return DataLoss("the published model's download has ended early");
  const uint64_t before = version();
  RETURN_IF_ERROR(Find(transport, stop));
  return version() != before ? Status()
                             : Unavailable("the server lacks the model that it has published");
}

Status PublishedCopy::Take(const ChunkRecord& record, Cursor& cursor) {
  if (cursor.tensor == cursor.positions.size() ||
      record.tensor != cursor.positions[cursor.tensor] || record.index != cursor.chunk)
    return DataLoss("a chunk of the published model is out of place");
  const ManifestEntry& entry = manifest_[record.tensor];
  const bool has_base = bases_[record.tensor] != 0;
  const Status stored =
      Within(Store(record), "tensor {} of the published model", Quoted(entry.name));
  if (stored.code() == StatusCode::kDataLoss && (has_base || cursor.resumes)) {
    // The fault may be on this device. The next attempt depends on nothing that is held.
    tensors_.Drop(ids_[record.tensor]);
    DropBase(record.tensor);
    cursor.starts_over = true;
  }
  RETURN_IF_ERROR(stored);
  if (++cursor.chunk < ChunkCount(entry.type)) return {};
  DropBase(record.tensor);
  ++cursor.tensor;
  cursor.chunk = 0;
  cursor.resumes = false;
  return {};
}

Status PublishedCopy::Store(const ChunkRecord& record) {
  thread_local Buffer base;
  thread_local Buffer values;
  const uint32_t position = record.tensor;
  const TensorType& type = manifest_[position].type;
  const Chunk chunk = ChunkAt(type, record.index);
  base.Reset(0);
  if (record.codec == kDifferenceCodecId && bases_[position] != 0)
    RETURN_IF_ERROR(tensors_.Read(bases_[position], chunk, base));
  RETURN_IF_ERROR(DecodeExactly(chunk, record, base.bytes(), values.Reset(chunk.decoded_bytes())));
  RETURN_IF_ERROR(tensors_.Write(ids_[position], type, record.index, values.bytes()));
  if (record.index + 1 < ChunkCount(type)) return {};
  return tensors_.Seal(ids_[position], type, DigestOf(position));
}

Status PublishedCopy::HandOver(Model& weights) {
  Status damage;
  for (uint32_t position = 0; position < manifest_.size(); ++position) {
    const ManifestEntry& entry = manifest_[position];
    const std::vector<Tensor*> targets = TensorsOf(entry, weights);
    if (!IsPublished(entry) || targets.empty()) continue;
    const auto copy = [&](const Chunk& chunk, ByteView values) {
      for (Tensor* target : targets) {
        const DType dtype = target->type().dtype();
        Convert(chunk.dtype, values, dtype, Slice(target->bytes(), dtype, chunk));
      }
    };
    if (const Status read = tensors_.ForEachChunk(ids_[position], entry.type, copy); !read.ok())
      damage = Within(read, "the held tensor {} of the published model", Quoted(entry.name));
  }
  return damage;
}

}  // namespace fedpress::internal
