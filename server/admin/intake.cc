#include "server/admin/intake.h"

#include <algorithm>
#include <cctype>
#include <ctime>
#include <utility>

#include <spdlog/logger.h>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "server/host/start_up.h"

namespace fedpress {
namespace {

constexpr int kMostModelFiles = 1000;

// Enough of the name for an operator to know the folder by, and nothing that a file system minds.
std::string FolderName(const std::string& job, uint64_t id) {
  std::string stem = job.substr(0, 40);
  std::ranges::replace_if(
      stem, [](unsigned char letter) { return letter > 127 || std::isalnum(letter) == 0; }, '_');
  return stem + "-" + IdText(id);
}

}  // namespace

struct Intake::Draft {
  ~Draft() { Discard(submission.folder); }  // A job that was added has moved away.

  Result<JobConfig> ReadConfig(const HostConfig& host) const {
    return submission.ConfigFrom(request.job_file().text(), request.job_file().origin(), host);
  }
  Path PathOf(uint32_t file) const { return submission.folder / submission.model.at(file); }

  Submission submission;
  v1::HostRequest::BeginSubmit request;
  std::atomic<Time> used_at = std::chrono::steady_clock::now();
};

Status Intake::CheckSize(const v1::HostRequest::BeginSubmit& request) const {
  if (request.files().empty() == request.paths().empty())
    return InvalidArgument("expected the model's files, or else its paths on the server");
  if (request.files_size() + request.paths_size() > kMostModelFiles)
    return InvalidArgument("a submitted model may have {} files", kMostModelFiles);
  const uint64_t most = host_.config().submissions.max_model_bytes;
  uint64_t total = 0;
  for (const auto& file : request.files()) total += std::min(file.bytes(), most + 1);
  if (total <= most) return {};
  return FailedPrecondition("the model is larger than submissions.max_model_mib, which is {}",
                            most >> 20);
}

Result<uint64_t> Intake::Begin(const std::string& admin, const std::string& name,
                               const v1::HostRequest::BeginSubmit& request) {
  RETURN_IF_ERROR(supervisor_.CheckMayAdd(name));
  RETURN_IF_ERROR(CheckSize(request));
  const HostConfig& host = host_.config();
  const uint64_t id = RandomId();
  const auto draft = std::make_shared<Draft>();
  draft->request = request;
  Submission& submission = draft->submission;
  submission = {ScratchArea(host) / FolderName(name, id), name, admin, UtcText(std::time(nullptr))};
  for (const std::string& path : request.paths())
    submission.model.push_back(Absolute(host.folder / path));
  for (int file = 1; file <= request.files_size(); ++file) {
    submission.model.push_back(request.files_size() == 1
                                   ? "model.safetensors"
                                   : fmt::format("model-{}.safetensors", file));
  }
  RETURN_IF_ERROR(draft->ReadConfig(host).status());

  RETURN_IF_ERROR(MakeDirectories(submission.folder));
  for (int file = 0; file < request.files_size(); ++file) {
    ASSIGN_OR_RETURN(const File created, File::Create(draft->PathOf(file)));
    RETURN_IF_ERROR(created.Allocate(request.files(file).bytes()));
  }
  const MutexLock lock(mutex_);
  drafts_[id] = draft;
  return id;
}

Result<std::shared_ptr<Intake::Draft>> Intake::Find(uint64_t id) {
  const MutexLock lock(mutex_);
  const auto found = drafts_.find(id);
  if (found == drafts_.end())
    return FailedPrecondition(
        "the server has restarted, given up waiting, or finished the submission already; submit "
        "the job again unless `fedpress jobs` lists it");
  found->second->used_at = std::chrono::steady_clock::now();
  return found->second;
}

Status Intake::Put(const v1::HostRequest::PutPart& request) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Draft> draft, Find(request.submission()));
  const auto& files = draft->request.files();
  if (std::cmp_greater_equal(request.file(), files.size()))
    return InvalidArgument("the submission has {}", Counted(files.size(), "file"));
  const uint64_t size = files[static_cast<int>(request.file())].bytes();
  if (request.offset() > size || request.part().size() > size - request.offset())
    return InvalidArgument("the part lies past the end of its file");
  ASSIGN_OR_RETURN(const File file, File::OpenOrCreate(draft->PathOf(request.file())));
  RETURN_IF_ERROR(file.WriteAt(request.offset(), AsBytes(request.part())));
  file.BeginSync();
  return {};
}

Result<std::vector<std::string>> Intake::Finish(uint64_t id) {
  ASSIGN_OR_RETURN(const std::shared_ptr<Draft> draft, Find(id));
  MutexLock lock(mutex_);
  if (drafts_.erase(id) == 0) return FailedPrecondition("the submission is finished already");
  lock.Unlock();

  for (int index = 0; index < draft->request.files_size(); ++index) {
    ASSIGN_OR_RETURN(const File file, File::OpenOrCreate(draft->PathOf(index)));
    RETURN_IF_ERROR(file.Sync());
    ASSIGN_OR_RETURN(const std::string sha256, Sha256(file));
    if (sha256 != draft->request.files(index).sha256())
      return DataLoss("the model has changed on its way to the server; submit the job again");
  }
  ASSIGN_OR_RETURN(const JobConfig config, draft->ReadConfig(host_.config()));
  ASSIGN_OR_RETURN(std::vector<std::string> warnings, CheckJobQuietly(config));
  const Submission& submission = draft->submission;
  RETURN_IF_ERROR(
      WriteFile(submission.folder / Submission::kJobFile, draft->request.job_file().text()));
  RETURN_IF_ERROR(submission.WriteRecord());
  RETURN_IF_ERROR(supervisor_.Add(submission));
  return warnings;
}

void Intake::Sweep(Time now) {
  std::map<uint64_t, std::shared_ptr<Draft>> before;  // So that no file is deleted under the lock.
  const MutexLock lock(mutex_);
  before = drafts_;
  std::erase_if(drafts_, [now](const auto& entry) {
    return now - entry.second->used_at.load() > std::chrono::minutes(10);
  });
}

}  // namespace fedpress
