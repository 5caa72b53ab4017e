// A client's state file is a series of fields, each with its length and checksum.

#ifndef FEDPRESS_CLIENT_SESSION_STATE_FILE_H_
#define FEDPRESS_CLIENT_SESSION_STATE_FILE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "core/file.h"

namespace fedpress::internal {

// The numbers are in each file's first field. A file that holds no tensors has the first.
enum class StateFormat : uint8_t { kWholeTensors = 1, kChunks = 2 };

using SharedFile = std::shared_ptr<const File>;

// Where a field starts. It keeps the file open, whatever becomes of its name.
struct FieldPlace {
  static constexpr uint64_t kHeaderBytes = 16;

  // Fails with kDataLoss for a field that is damaged, or longer than `most_bytes`.
  Status Read(uint64_t most_bytes, Buffer& out) const;

  SharedFile file;
  uint64_t offset = 0;
};

// The first failure sticks, and is reported at the end.
class StateWriter {
 public:
  // One that has failed already.
  StateWriter() : status_(StatusCode::kFailedPrecondition, "there is no file") {}
  explicit StateWriter(Status failure) : status_(std::move(failure)) {}

  StateWriter(SharedFile file, StateFormat format);
  // Goes on after the fields that end there.
  explicit StateWriter(FieldPlace end) : next_(std::move(end)) {}

  void Bytes(ByteView bytes);
  void Text(std::string_view text) { Bytes(AsBytes(text)); }
  void Number(uint64_t number) { Bytes(BytesOf(number)); }

  const FieldPlace& next() const { return next_; }
  const Status& status() const { return status_; }

 private:
  FieldPlace next_;
  Status status_;
};

// After a failure, every field reads as empty or zero.
class StateReader {
 public:
  explicit StateReader(SharedFile file);

  void Bytes(Buffer& out);
  std::string Text();
  uint64_t Number();

  StateFormat format() const { return format_; }
  bool has_more() const { return status_.ok() && next_.offset < size_; }
  const FieldPlace& next() const { return next_; }
  const Status& status() const { return status_; }

 private:
  FieldPlace next_;
  uint64_t size_ = 0;
  StateFormat format_ = StateFormat::kWholeTensors;
  Status status_;
};

inline Result<SharedFile> SharedFileOf(Result<File> opened) {
  if (!opened.ok()) return opened.status();
  return std::make_shared<const File>(*std::move(opened));
}

// Calls `read` on a state file, and passes on whichever of the two failed first.
Status ReadStateFile(const Path& path, const std::function<Status(StateReader&)>& read);

// Replaces a small state file in one durable step.
Status WriteStateFile(const Path& path, const std::function<void(StateWriter&)>& write);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_STATE_FILE_H_
