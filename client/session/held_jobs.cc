#include "client/session/held_jobs.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"

namespace fedpress::internal {
namespace {

constexpr const char* kNameFile = "name";

}  // namespace

HeldJobs::Job::Job(const ClientOptions& options, const StateFolder& folder, FrozenCache& frozen,
                   RoundLimit& round_limit)
    : model(folder, frozen, options.registry), outbox(options, folder, model, round_limit) {
  folder.Load(kNameFile, [this](StateReader& reader) {
    name = reader.Text();
    return Status();
  });
}

HeldJobs::HeldJobs(const ClientOptions& options, StateFolder& folder, RoundLimit& round_limit)
    : options_(options),
      folder_(folder),
      round_limit_(round_limit),
      current_(std::make_unique<Job>(options, folder, frozen_, round_limit)) {}

void HeldJobs::Load() {
  model().LoadValues();
  outbox().LoadResiduals();
  current_->is_loaded = true;
}

Status HeldJobs::Enter(uint64_t id, const std::string& name) {
  folder_.BeginLoading();
  if (id != folder_.job_id()) Switch(id, /*keeps_current=*/name != current_->name);
  if (!current_->is_loaded) Load();
  Status loaded = folder_.FinishLoading();
  current_->is_loaded = loaded.ok();
  if (loaded.ok() && std::exchange(current_->name, name) != name)
    folder_.Save(kNameFile, [&](StateWriter& writer) { writer.Text(name); });
  return loaded;
}

void HeldJobs::Switch(uint64_t id, bool keeps_current) {
  if (!folder_.enabled()) in_memory_[folder_.job_id()] = std::move(current_);
  current_.reset();  // It closes its files before they may be deleted.
  folder_.SwitchJob(id, keeps_current);
  current_ = std::move(in_memory_[id]);
  if (current_ == nullptr)
    current_ = std::make_unique<Job>(options_, folder_, frozen_, round_limit_);
  std::erase_if(in_memory_, [this](const auto& entry) {
    return std::ranges::count(folder_.other_jobs(), entry.first) == 0;
  });
}

}  // namespace fedpress::internal
