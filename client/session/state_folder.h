// What a client keeps from one run of its app to the next. A job's files can be had again or done
// without, so they fail no call: trouble is a warning, and the file is dropped.

#ifndef FEDPRESS_CLIENT_SESSION_STATE_FOLDER_H_
#define FEDPRESS_CLIENT_SESSION_STATE_FOLDER_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/session/state_file.h"

namespace fedpress::internal {

// A job's file that is being written. Without a folder, its writer has failed from the start.
struct StateDraft {
  std::string name;
  std::shared_ptr<DraftFile> file;
  StateWriter writer;
};

class StateFolder {
 public:
  using Warn = std::function<void(const std::string&)>;

  // An empty path gives a folder that keeps nothing. Fails if another client is using the folder.
  static Result<StateFolder> Open(const Path& path, Warn warn);

  bool enabled() const { return lock_.has_value(); }

  // The job whose files the functions below are about, or 0; and the others whose files are kept,
  // the most recent first. A switch drops those of the job that falls off that list.
  uint64_t job_id() const { return job_id_; }
  const std::vector<uint64_t>& other_jobs() const { return other_jobs_; }
  void SwitchJob(uint64_t job_id, bool keeps_current);

  // Replaces one of the job's files, durably.
  void Save(const std::string& name, const std::function<void(StateWriter&)>& write) const;

  // The same in two steps, for a file that is used while it grows. If the second returns false,
  // the fields that were written can still be read.
  StateDraft BeginSave(const std::string& name, StateFormat format) const;
  bool FinishSave(const StateDraft& draft) const;

  // Gives a synced file another of the job's names, durably.
  void Rename(const std::string& from, const std::string& to) const;

  // Warns that a file could not be saved, and drops the older one, which would be wrong.
  void NoteUnsaved(const std::string& name, const Status& why) const;

  // False if the file is absent or unreadable; or damaged or refused by `read`, and then dropped.
  bool Load(const std::string& name, const std::function<Status(StateReader&)>& read) const;

  void Drop(const std::string& name) const;
  bool Has(const std::string& name) const { return enabled() && Exists(PathOf(name)); }
  Path PathOf(const std::string& name) const { return FolderOf(job_id_) / name; }
  Path FolderOf(uint64_t job_id) const;

  // These bracket the loading of state; the folder starts within them. The second fails if a file
  // could not be read for the moment, in which case nothing in the folder has been changed since.
  void BeginLoading() { is_loading_ = true; }
  Status FinishLoading();

  // A mark is an empty file named KIND-VALUE. It belongs to no job, and has no contents to damage.
  // Setting one durably replaces the others of its kind, though a crash may leave them beside it.
  Result<std::vector<std::string>> Marks(const std::string& kind) const;
  Status SetMark(const std::string& kind, const std::string& value) const;

  Path frozen_folder() const { return path_ / "frozen"; }
  Path published_folder(uint64_t key) const;
  void WarnOfDamage(const Path& path, const Status& why) const;

 private:
  StateFolder() = default;
  Status FindJobs();
  Path MarksFolder() const { return path_ / "marks"; }

  Path path_;
  Warn warn_;
  std::optional<File> lock_;
  uint64_t job_id_ = 0;
  std::vector<uint64_t> other_jobs_;
  bool is_loading_ = true;
  mutable Status unreadable_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_STATE_FOLDER_H_
