#include "client/session/state_folder.h"

#include <charconv>
#include <map>
#include <tuple>
#include <utility>

#include "core/errors.h"

namespace fedpress::internal {
namespace {

constexpr std::string_view kJobPrefix = "job-";
constexpr const char* kJobsFile = "jobs";
constexpr size_t kMostJobs = 8;

std::string FolderName(uint64_t job_id) { return fmt::format("{}{:016x}", kJobPrefix, job_id); }

}  // namespace

Result<StateFolder> StateFolder::Open(const Path& path, Warn warn) {
  StateFolder folder;
  if (path.empty()) return folder;
  folder.path_ = Absolute(path);  // The app may change its working folder.
  folder.warn_ = std::move(warn);
  RETURN_IF_ERROR(MakeDirectories(folder.frozen_folder()));
  ASSIGN_OR_RETURN(folder.lock_, File::OpenOrCreate(path / "LOCK"));
  ASSIGN_OR_RETURN(const bool locked, folder.lock_->TryLock());
  if (!locked) return FailedPrecondition("another client is using {}", ToUtf8(path));

  RETURN_IF_ERROR(folder.FindJobs());
  DiscardDrafts(folder.FolderOf(folder.job_id_));
  DiscardDrafts(folder.frozen_folder());
  return folder;
}

// The folders say which jobs there are, and the list only their order.
Status StateFolder::FindJobs() {
  ASSIGN_OR_RETURN(const std::vector<Path> entries, ListDirectory(path_));
  std::string list;
  std::ignore = ReadStateFile(path_ / kJobsFile, [&](StateReader& reader) {
    list = reader.Text();
    return Status();
  });
  std::multimap<size_t, uint64_t> by_place;
  for (const Path& entry : entries) {
    const std::string name = ToUtf8(entry.filename());
    if (!name.starts_with(kJobPrefix) || name.size() != kJobPrefix.size() + 16) continue;
    uint64_t id = 0;
    std::from_chars(name.data() + kJobPrefix.size(), name.data() + name.size(), id, 16);
    by_place.emplace(list.find(name), id);
  }
  for (const auto& [place, id] : by_place)
    (job_id_ == 0 ? job_id_ : other_jobs_.emplace_back()) = id;
  return {};
}

Path StateFolder::FolderOf(uint64_t job_id) const { return path_ / FolderName(job_id); }

Path StateFolder::published_folder(uint64_t key) const {
  return path_ / fmt::format("published-{:016x}", key);
}

void StateFolder::SwitchJob(uint64_t job_id, bool keeps_current) {
  uint64_t dropped = std::exchange(job_id_, job_id);
  std::erase(other_jobs_, job_id);
  if (keeps_current && dropped != 0) {
    other_jobs_.insert(other_jobs_.begin(), std::exchange(dropped, 0));
    if (other_jobs_.size() >= kMostJobs) {
      dropped = other_jobs_.back();
      other_jobs_.pop_back();
    }
  }
  if (!enabled()) return;
  Discard(FolderOf(dropped));
  if (other_jobs_.empty()) return;
  std::string list = FolderName(job_id_) + "\n";
  for (const uint64_t other : other_jobs_) list += FolderName(other) + "\n";
  const Status saved =
      WriteStateFile(path_ / kJobsFile, [&](StateWriter& writer) { writer.Text(list); });
  if (!saved.ok()) warn_("the open task may not survive a restart: " + saved.message());
}

void StateFolder::Save(const std::string& name,
                       const std::function<void(StateWriter&)>& write) const {
  StateDraft draft = BeginSave(name, StateFormat::kWholeTensors);
  if (draft.writer.status().ok()) write(draft.writer);
  FinishSave(draft);
}

StateDraft StateFolder::BeginSave(const std::string& name, StateFormat format) const {
  if (!enabled() || !unreadable_.ok()) return {name};
  const Status made = MakeDirectories(FolderOf(job_id_));
  Result<DraftFile> created =
      made.ok() ? DraftFile::Create(PathOf(name), Access::kOwnerOnly) : made;
  if (!created.ok()) return {name, nullptr, StateWriter(created.status())};
  const auto draft = std::make_shared<DraftFile>(*std::move(created));
  return {name, draft, StateWriter(SharedFile(draft, &draft->file()), format)};
}

bool StateFolder::FinishSave(const StateDraft& draft) const {
  const Status saved = draft.writer.status().ok() ? draft.file->Publish() : draft.writer.status();
  if (!saved.ok()) NoteUnsaved(draft.name, saved);
  return saved.ok();
}

void StateFolder::Rename(const std::string& from, const std::string& to) const {
  if (const Status moved = ReplaceWith(PathOf(to), PathOf(from)); !moved.ok())
    NoteUnsaved(to, moved);
}

void StateFolder::NoteUnsaved(const std::string& name, const Status& why) const {
  if (!enabled() || !unreadable_.ok()) return;
  warn_(fmt::format("the {} will not survive a restart: {}", name, why.message()));
  Drop(name);
}

bool StateFolder::Load(const std::string& name,
                       const std::function<Status(StateReader&)>& read) const {
  const Path path = PathOf(name);
  if (!enabled() || !Exists(path)) return false;
  const Status loaded = ReadStateFile(path, read);
  if (!loaded.ok()) WarnOfDamage(path, loaded);
  return loaded.ok();
}

void StateFolder::Drop(const std::string& name) const {
  if (enabled() && unreadable_.ok()) Discard(PathOf(name));
}

Result<std::vector<std::string>> StateFolder::Marks(const std::string& kind) const {
  std::vector<std::string> values;
  if (!enabled()) return values;
  ASSIGN_OR_RETURN(const std::vector<Path> entries, ListDirectory(MarksFolder()));
  for (const Path& entry : entries) {
    const std::string name = ToUtf8(entry.filename());
    if (name.starts_with(kind + "-")) values.push_back(name.substr(kind.size() + 1));
  }
  return values;
}

Status StateFolder::SetMark(const std::string& kind, const std::string& value) const {
  if (!enabled()) return {};
  const auto path_of = [&](const std::string& text) { return MarksFolder() / (kind + "-" + text); };
  ASSIGN_OR_RETURN(const std::vector<std::string> earlier, Marks(kind));
  RETURN_IF_ERROR(MakeDirectories(MarksFolder()));
  ASSIGN_OR_RETURN(const File mark, File::OpenOrCreate(path_of(value)));
  RETURN_IF_ERROR(mark.Sync());
  RETURN_IF_ERROR(SyncDirectory(MarksFolder()));
  for (const std::string& other : earlier) {
    if (other != value) Discard(path_of(other));
  }
  return {};
}

Status StateFolder::FinishLoading() {
  is_loading_ = false;
  return std::exchange(unreadable_, {});
}

void StateFolder::WarnOfDamage(const Path& path, const Status& why) const {
  if (!unreadable_.ok()) return;
  if (why.code() == StatusCode::kIoError) {
    if (!is_loading_) return warn_(why.message());
    unreadable_ = why;
    return;
  }
  warn_(fmt::format("dropped {}, which is damaged: {}", ToUtf8(path), why.message()));
  Discard(path);
}

}  // namespace fedpress::internal
