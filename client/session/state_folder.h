// What a client keeps from one run of its app to the next. A job's files can be had again or done
// without, so they fail no call: trouble is a warning, and the file is dropped.

#ifndef FEDPRESS_CLIENT_SESSION_STATE_FOLDER_H_
#define FEDPRESS_CLIENT_SESSION_STATE_FOLDER_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/file.h"

namespace fedpress::internal {

// A state file is a series of fields, each with its length and checksum. The first failure sticks,
// and is reported at the end.
class StateWriter {
 public:
  explicit StateWriter(const File& file);
  // Goes on after the fields that end at `offset`.
  StateWriter(const File& file, uint64_t offset) : file_(file), offset_(offset) {}

  void Bytes(ByteView bytes);
  void Text(std::string_view text) { Bytes(AsBytes(text)); }
  void Number(uint64_t number) { Bytes(BytesOf(number)); }

  uint64_t offset() const { return offset_; }
  const Status& status() const { return status_; }

 private:
  const File& file_;
  uint64_t offset_ = 0;
  Status status_;
};

// After a failure, every field reads as empty or zero.
class StateReader {
 public:
  explicit StateReader(const File& file);

  void Bytes(Buffer& out);
  std::string Text();
  uint64_t Number();

  bool has_more() const { return status_.ok() && offset_ < size_; }
  uint64_t offset() const { return offset_; }
  const Status& status() const { return status_; }

 private:
  Status ReadField(Buffer& out);

  const File& file_;
  uint64_t size_ = 0;
  uint64_t offset_ = 0;
  Status status_;
};

class StateFolder {
 public:
  using Warn = std::function<void(const std::string&)>;

  // An empty path gives a folder that keeps nothing. Fails if another client is using the folder.
  static Result<StateFolder> Open(const Path& path, Warn warn);

  bool enabled() const { return lock_.has_value(); }

  // The job whose state is here, or 0. Switching to another drops all but the frozen tensors.
  uint64_t job_id() const { return job_id_; }
  void SwitchJob(uint64_t job_id);

  // Replaces one of the job's files, durably.
  void Save(const std::string& name, const std::function<void(StateWriter&)>& write) const;

  // False if the file is absent or unreadable; or damaged or refused by `read`, and then dropped.
  bool Load(const std::string& name, const std::function<Status(StateReader&)>& read) const;

  void Drop(const std::string& name) const;
  bool Has(const std::string& name) const { return enabled() && Exists(PathOf(name)); }
  Path PathOf(const std::string& name) const { return JobFolder() / name; }

  // These bracket the loading of state; the folder starts within them. The second fails if a file
  // could not be read for the moment, in which case nothing in the folder has been changed since.
  void BeginLoading() { is_loading_ = true; }
  Status FinishLoading();

  // A mark is an empty file named KIND-VALUE. It belongs to no job, and has no contents to damage.
  // Setting one durably replaces the others of its kind, though a crash may leave them beside it.
  Result<std::vector<std::string>> Marks(const std::string& kind) const;
  Status SetMark(const std::string& kind, const std::string& value) const;

  Path frozen_folder() const { return path_ / "frozen"; }
  void WarnOfDamage(const Path& path, const Status& why) const;

 private:
  StateFolder() = default;
  Path JobFolder() const;
  Path MarksFolder() const { return path_ / "marks"; }

  Path path_;
  Warn warn_;
  std::optional<File> lock_;
  uint64_t job_id_ = 0;
  bool is_loading_ = true;
  mutable Status unreadable_;
};

// Calls `read` on a state file, and passes on whichever of the two failed first.
Status ReadStateFile(const Path& path, const std::function<Status(StateReader&)>& read);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_STATE_FOLDER_H_
