#include "fedpress/client.h"

#include <algorithm>

#include "client/session.h"
#include "core/errors.h"

namespace fedpress {

Task::Task(std::shared_ptr<internal::Session> session, std::shared_ptr<internal::OpenTask> task)
    : session_(std::move(session)), task_(std::move(task)) {}

Task::Task(Task&& other) noexcept = default;

Task& Task::operator=(Task&& other) noexcept {
  Task taken(std::move(other));
  session_.swap(taken.session_);
  task_.swap(taken.task_);
  return *this;
}

Task::~Task() {
  if (session_ != nullptr) session_->Close(*task_);
}

TaskKind Task::kind() const { return static_cast<TaskKind>(task_->offer.kind()); }
uint32_t Task::round() const { return task_->offer.round(); }
uint32_t Task::rounds() const { return task_->offer.rounds(); }
const Config& Task::config() const { return task_->config; }
const std::vector<TensorInfo>& Task::tensors() const { return task_->tensors; }
uint64_t Task::download_bytes() const { return task_->download_bytes; }
bool Task::cancelled() const { return task_->round_closed || session_->cancelled(); }

std::chrono::milliseconds Task::time_left() const {
  using std::chrono::milliseconds;
  const auto left = task_->deadline.load() - std::chrono::steady_clock::now();
  return cancelled() ? milliseconds(0)
                     : std::max(milliseconds(0), std::chrono::floor<milliseconds>(left));
}

Result<Model> Task::Fetch() {
  Model weights;
  for (const TensorInfo& info : tensors()) {
    if (info.role != Role::kLocal) weights.tensors.emplace(info.name, Tensor(info.type));
  }
  RETURN_IF_ERROR(FetchInto(weights));
  return weights;
}

Status Task::FetchInto(Model& weights) { return session_->FetchInto(*task_, weights); }

Result<Receipt> Task::Submit(const Model& weights, const Report& report) {
  return session_->Submit(*task_, weights, report);
}

Result<Client> Client::Create(ClientOptions options) {
  ASSIGN_OR_RETURN(auto session, internal::Session::Create(std::move(options)));
  return Client(std::move(session));
}

Result<std::optional<Task>> Client::NextTask() {
  ASSIGN_OR_RETURN(auto task, session_->NextTask());
  if (task == nullptr) return std::nullopt;
  return Task(session_, std::move(task));
}

void Client::Cancel() { session_->Cancel(); }

}  // namespace fedpress
