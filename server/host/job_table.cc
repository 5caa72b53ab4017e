#include "server/host/job_table.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "core/hash.h"
#include "core/report.h"
#include "core/text.h"
#include "server/auth/names.h"

namespace fedpress {
namespace {

Result<JobHandle> HandleOf(const JobTable::Entry& entry) {
  if (entry.job == nullptr) return entry.absence;
  return entry.job;
}

}  // namespace

std::string_view JobTable::Entry::State() const {
  if (elsewhere != Elsewhere::kNo) return "elsewhere";
  if (job == nullptr) return failure.empty() ? "restarting" : "failed";
  const JobView& view = job->view();
  const LiveStatus live = view.status();
  if (live.finished) return view.round()->is_stopped ? "stopped" : "finished";
  return live.paused ? "paused" : "running";
}

JobTable::~JobTable() {
  for (const Label& label : Labels()) Close(label, Unavailable("the server is stopping"));
}

const JobTable::Slot* JobTable::SlotNamed(const std::string& name) const {
  const auto found =
      name.empty()
          ? std::ranges::find_if(slots_, [](const auto& slot) { return slot.second.is_main; })
          : slots_.find(Composed(name));
  return found != slots_.end() ? &found->second : nullptr;
}

Status JobTable::CheckIsUnknown(const std::string& key) {
  constexpr size_t kMostRemembered = 10'000;
  if (complete_at_ == Time::max()) return {};
  if (first_missed_.size() >= kMostRemembered) first_missed_.clear();
  const Time missed_at =
      first_missed_.try_emplace(Hash64(key), std::chrono::steady_clock::now()).first->second;
  return missed_at < complete_at_ ? Status() : Unavailable("the relay is asking for that job");
}

Result<JobHandle> JobTable::Named(const std::string& name) {
  const MutexLock lock(mutex_);
  if (const Slot* slot = SlotNamed(name)) return HandleOf(*slot);
  if (name != kAnyJob) RETURN_IF_ERROR(CheckIsUnknown(name));
  return FailedPrecondition("the server has no job named {}", Quoted(name));
}

Result<JobHandle> JobTable::ForToken(std::string_view token) {
  const uint64_t id = TaskTokens::JobOf(token);
  const MutexLock lock(mutex_);
  const Slot* any = nullptr;
  for (const auto& [key, slot] : slots_) {
    if (slot.id == id && id != 0) return HandleOf(slot);
    if (slot.job != nullptr && (any == nullptr || slot.is_main)) any = &slot;
  }
  if (id != 0) RETURN_IF_ERROR(CheckIsUnknown(std::to_string(id)));
  if (any == nullptr) return Unavailable("no job is running");
  return any->job;
}

std::optional<JobTable::Entry> JobTable::Find(const std::string& name) const {
  const MutexLock lock(mutex_);
  const Entry* entry = SlotNamed(name);
  return entry != nullptr ? std::optional(*entry) : std::nullopt;
}

std::vector<JobTable::Entry> JobTable::List() const {
  const MutexLock lock(mutex_);
  std::vector<Entry> entries;
  for (const auto& [key, slot] : slots_)
    entries.insert(slot.is_main ? entries.begin() : entries.end(), slot);
  return entries;
}

std::vector<JobTable::Label> JobTable::Labels() const {
  const std::vector<Entry> entries = List();
  return {entries.begin(), entries.end()};
}

void JobTable::Run(Label label, std::unique_ptr<Job> job) {
  label.id = job->api().clients.job_id();
  auto hosted = std::make_unique<HostedJob>(std::move(job));
  const auto is_unused = std::make_shared<std::promise<void>>();
  JobHandle handle(hosted.get(), [is_unused](HostedJob* /*job*/) { is_unused->set_value(); });

  // Starting writes to the disk, so it is done outside the lock that every call takes.
  MutexLock lock(mutex_);
  const std::optional<std::string> address = address_;
  lock.Unlock();
  if (address) hosted->job->Start(*address);

  const MutexLock listing(mutex_);
  ShareTrust(*hosted);
  if (is_dismissed_) hosted->job->Dismiss();
  Slot& slot = slots_[Composed(label.name)];
  slot = {{std::move(label), std::move(handle)}, std::move(hosted), is_unused->get_future()};
}

void JobTable::Close(const Label& label, Status absence, std::string failure) {
  MutexLock lock(mutex_);
  Slot& slot = slots_[Composed(label.name)];
  Slot closed = std::exchange(slot, {{label, nullptr, std::move(absence), std::move(failure)}});
  if (slot.id == 0) slot.id = closed.id;
  lock.Unlock();
  if (closed.owned == nullptr) return;
  closed.job.reset();
  closed.owned->is_closing = true;
  closed.owned->job->Dismiss();
  closed.is_unused.wait();
}

void JobTable::Remove(const std::string& name) {
  Close({name}, Unavailable("the job is being removed"));
  const MutexLock lock(mutex_);
  slots_.erase(Composed(name));
}

void JobTable::Start(const std::string& address) {
  MutexLock lock(mutex_);
  address_ = address;
  lock.Unlock();
  for (const Entry& entry : List()) {
    if (entry.job != nullptr) entry.job->job->Start(address);
  }
}

void JobTable::ShareTrust(const HostedJob& hosted) const {
  if (!hosted.api().config.tls.relays.empty()) hosted.job->SetTrust(authorities_, revocations_);
}

void JobTable::SetTrust(std::vector<std::string> authorities, std::string revocations) {
  const MutexLock lock(mutex_);
  authorities_ = std::move(authorities);
  revocations_ = std::move(revocations);
  for (const auto& [key, slot] : slots_) {
    if (slot.job != nullptr) ShareTrust(*slot.job);
  }
}

void JobTable::Dismiss() {
  MutexLock lock(mutex_);
  is_dismissed_ = true;
  lock.Unlock();
  for (const Entry& entry : List()) {
    if (entry.job != nullptr) entry.job->job->Dismiss();
  }
}

void JobTable::SetCompleteAt(Time time) {
  const MutexLock lock(mutex_);
  complete_at_ = time;
}

}  // namespace fedpress
