#include "server/upload_desk.h"

#include "core/errors.h"
#include "server/admission/file_budget.h"

namespace fedpress {
namespace {

Status TakenOver() { return Unavailable("a later stream has taken this upload over"); }

}  // namespace

Upload::Step UploadTurn::Begin() {
  const std::lock_guard lock(shared_->mutex);
  std::unique_ptr<Upload>& kept = shared_->upload;
  if (kept == nullptr || !kept->IsSameUpdate(*fresh_)) {
    // A repeat of an earlier update gets its verdict, and must not displace the one under way.
    Upload::Step verdict = fresh_->Begin();
    if (!verdict.ok() || *verdict) return verdict;
    kept = std::move(fresh_);
    turn_ = ++shared_->turn;
    return std::nullopt;
  }
  turn_ = ++shared_->turn;
  chunks_held_ = kept->chunks_held();
  return DropIfOver(kept->Begin());
}

Upload::Step UploadTurn::Add(ByteView frame) {
  const std::lock_guard lock(shared_->mutex);
  if (turn_ != shared_->turn || shared_->upload == nullptr) return TakenOver();
  return DropIfOver(shared_->upload->Add(frame));
}

Status UploadTurn::Incomplete() {
  const std::lock_guard lock(shared_->mutex);
  if (turn_ != shared_->turn || shared_->upload == nullptr) return TakenOver();
  return std::exchange(shared_->upload, nullptr)->Incomplete();
}

Upload::Step UploadTurn::DropIfOver(Upload::Step step) {
  const bool is_over =
      step.ok() ? step->has_value() : step.status().code() != StatusCode::kUnavailable;
  if (is_over) shared_->upload.reset();
  return step;
}

UploadTurn UploadDesk::TakeTurn(const std::string& client, std::unique_ptr<Upload> fresh) {
  const std::lock_guard lock(mutex_);
  if (uploads_.size() >= next_sweep_at_) DropIdle();
  std::shared_ptr<UploadTurn::Shared>& shared = uploads_[{fresh->version(), client}];
  if (shared == nullptr) shared = std::make_shared<UploadTurn::Shared>();
  return {shared, std::move(fresh)};
}

// Each broken upload holds a descriptor. Past half of the budget they go, and start over if their
// clients return.
void UploadDesk::DropIdle() {
  const size_t half = FilesForUpdates() / 2;
  size_t broken = 0;
  std::erase_if(uploads_, [&](const auto& entry) {
    if (entry.second.use_count() > 1) return false;  // A stream has it.
    const std::lock_guard lock(entry.second->mutex);
    return entry.second->upload == nullptr || ++broken > half;
  });
  next_sweep_at_ = uploads_.size() + half;
}

void UploadDesk::KeepOnly(const std::set<uint64_t>& versions) {
  decltype(uploads_) dropped;  // Their files go after the lock does.
  const std::lock_guard lock(mutex_);
  dropped.swap(uploads_);
  next_sweep_at_ = 0;
  for (const auto& [key, upload] : dropped) {
    if (versions.contains(key.first)) uploads_.emplace(key, upload);
  }
}

}  // namespace fedpress
