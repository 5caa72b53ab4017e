#include "client/session/state_file.h"

#include <array>
#include <utility>

#include "core/errors.h"
#include "core/hash.h"

namespace fedpress::internal {
namespace {

struct FieldHeader {
  uint64_t size;
  uint64_t checksum;
};
static_assert(sizeof(FieldHeader) == FieldPlace::kHeaderBytes);

std::string SignatureOf(StateFormat format) {
  return fmt::format("fedpress client state, format {}", static_cast<int>(format));
}

}  // namespace

Status FieldPlace::Read(uint64_t most_bytes, Buffer& out) const {
  FieldHeader header{};
  RETURN_IF_ERROR(file->ReadAt(offset, MutableBytesOf(header)));
  if (header.size > std::min<uint64_t>(most_bytes, SIZE_MAX)) return DataLoss("it is cut short");
  RETURN_IF_ERROR(file->ReadAt(offset + kHeaderBytes, out.Reset(static_cast<size_t>(header.size))));
  return Hash64(out.bytes()) == header.checksum ? Status() : DataLoss("it fails its checksum");
}

StateWriter::StateWriter(SharedFile file, StateFormat format) : next_{std::move(file)} {
  Text(SignatureOf(format));
}

void StateWriter::Bytes(ByteView bytes) {
  if (!status_.ok()) return;
  std::array<std::byte, 4096> start;  // A short field takes one write.
  const ByteView along = bytes.first(std::min(bytes.size(), start.size() - sizeof(FieldHeader)));
  Put(FieldHeader{bytes.size(), Hash64(bytes)}, start);
  Copy(along, std::span(start).subspan(sizeof(FieldHeader)));
  for (const ByteView part :
       {ByteView(start).first(sizeof(FieldHeader) + along.size()), bytes.subspan(along.size())}) {
    if (status_.ok() && !part.empty()) status_ = next_.file->WriteAt(next_.offset, part);
    next_.offset += part.size();
  }
}

StateReader::StateReader(SharedFile file) : next_{std::move(file)} {
  const Result<uint64_t> size = next_.file->Size();
  status_ = size.status();
  if (size.ok()) size_ = *size;
  const std::string signature = Text();
  if (signature == SignatureOf(StateFormat::kChunks)) format_ = StateFormat::kChunks;
  if (signature != SignatureOf(format_) && status_.ok())
    status_ = DataLoss("it has an unknown format");
}

void StateReader::Bytes(Buffer& out) {
  const uint64_t start = next_.offset + FieldPlace::kHeaderBytes;
  if (status_.ok()) status_ = next_.Read(size_ - std::min(size_, start), out);
  if (!status_.ok()) out.Reset(0);
  next_.offset = start + out.size();
}

std::string StateReader::Text() {
  Buffer field;
  Bytes(field);
  return std::string(AsText(field.bytes()));
}

uint64_t StateReader::Number() {
  const std::string field = Text();
  if (field.size() == sizeof(uint64_t)) return Load<uint64_t>(AsBytes(field));
  if (status_.ok()) status_ = DataLoss("expected a number, got {} bytes", field.size());
  return 0;
}

Status ReadStateFile(const Path& path, const std::function<Status(StateReader&)>& read) {
  ASSIGN_OR_RETURN(SharedFile file, SharedFileOf(File::Open(path)));
  StateReader reader(std::move(file));
  RETURN_IF_ERROR(reader.status());
  Status taken = read(reader);
  RETURN_IF_ERROR(reader.status());
  return taken;
}

Status WriteStateFile(const Path& path, const std::function<void(StateWriter&)>& write) {
  ASSIGN_OR_RETURN(DraftFile created, DraftFile::Create(path, Access::kOwnerOnly));
  const auto draft = std::make_shared<DraftFile>(std::move(created));
  StateWriter writer(SharedFile(draft, &draft->file()), StateFormat::kWholeTensors);
  write(writer);
  RETURN_IF_ERROR(writer.status());
  return draft->Publish();
}

}  // namespace fedpress::internal
