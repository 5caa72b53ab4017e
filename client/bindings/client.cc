#include "fedpress/client.h"

#include <algorithm>

#include "client/bindings/make_transport.h"
#include "client/session/app_weights.h"
#include "client/session/session.h"
#include "client/transport/fork_guard.h"
#include "core/errors.h"

namespace fedpress {
namespace {

// In a forked process, destroying a session would wait for threads that only the parent has.
void DeleteUnlessForked(const internal::Session* session) {
  if (!internal::IsForked()) delete session;
}

Model ZerosFor(const std::vector<TensorInfo>& tensors) {
  Model weights;
  for (const TensorInfo& info : tensors) {
    if (info.role != Role::kLocal) weights.tensors.emplace(info.name, Tensor(info.type));
  }
  return weights;
}

}  // namespace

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
  if (session_ != nullptr && !internal::IsForked()) session_->Leave(*task_);
}

const std::string& Task::job() const { return task_->job; }
const std::filesystem::path& Task::app_dir() const { return task_->app_dir; }
TaskKind Task::kind() const { return static_cast<TaskKind>(task_->offer.kind()); }
uint32_t Task::round() const { return task_->offer.round(); }
uint32_t Task::rounds() const { return task_->offer.rounds(); }
const Config& Task::config() const { return task_->config; }
const std::vector<TensorInfo>& Task::tensors() const { return task_->tensors; }
uint64_t Task::download_bytes() const { return task_->download_bytes; }
uint64_t Task::version() const { return task_->version; }
bool Task::resumed() const { return task_->resumed; }
bool Task::cancelled() const {
  return task_->round_closed || task_->given_back ||
         session_->canceller().cancellation().stop_requested();
}

std::chrono::milliseconds Task::time_left() const {
  using std::chrono::milliseconds;
  const auto left = task_->deadline.load() - std::chrono::steady_clock::now();
  return cancelled() ? milliseconds(0)
                     : std::max(milliseconds(0), std::chrono::floor<milliseconds>(left));
}

Result<Model> Task::Fetch(Timeout timeout) {
  Model weights = ZerosFor(tensors());
  RETURN_IF_ERROR(FetchInto(weights, timeout));
  return weights;
}

Status Task::FetchInto(Model& weights, Timeout timeout) {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return session_->Run(timeout, [&](const std::stop_token& stop) {
    return session_->FetchInto(*task_, weights, stop);
  });
}

Result<Receipt> Task::Submit(const Model& weights, const Report& report, Timeout timeout) {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return session_->Run(timeout, [&](const std::stop_token& stop) {
    return session_->Submit(*task_, weights, report, stop);
  });
}

Result<Receipt> Task::Submit(const Report& report, Timeout timeout) {
  if (kind() != TaskKind::kEvaluate)
    return InvalidArgument("a train task needs its trained weights");
  return Submit(Model(), report, timeout);
}

Status Task::TryGiveBack() {
  RETURN_IF_ERROR(internal::CheckNotForked());
  return session_->GiveBack(*task_);
}

void Task::GiveBack() {
  if (const Status given = TryGiveBack(); !given.ok())
    session_->Log(LogLevel::kWarning, given.message());
}

struct PublishedModel::State {
  std::shared_ptr<internal::Session> session;
  internal::PublishedCopy& copy;
  std::string job = copy.job();
  std::vector<TensorInfo> tensors = internal::DescribeTensors(copy.manifest());
  uint32_t round = copy.round();
  uint64_t version = copy.version();
};

const std::string& PublishedModel::job() const { return state_->job; }
const std::vector<TensorInfo>& PublishedModel::tensors() const { return state_->tensors; }
uint32_t PublishedModel::round() const { return state_->round; }
uint64_t PublishedModel::version() const { return state_->version; }

Result<Model> PublishedModel::Fetch(Timeout timeout) {
  Model weights = ZerosFor(tensors());
  RETURN_IF_ERROR(FetchInto(weights, timeout));
  return weights;
}

Status PublishedModel::FetchInto(Model& weights, Timeout timeout) {
  RETURN_IF_ERROR(internal::CheckNotForked());
  RETURN_IF_ERROR(state_->session->Run(timeout, [&](const std::stop_token& stop) {
    return state_->session->FetchPublished(state_->copy, weights, stop);
  }));
  state_->round = state_->copy.round();
  state_->version = state_->copy.version();
  return {};
}

Result<Client> Client::Create(ClientOptions options) {
  RETURN_IF_ERROR(internal::CheckNotForked());
  ASSIGN_OR_RETURN(auto session,
                   internal::Session::Create(std::move(options), internal::MakeTransport));
  return Client(std::shared_ptr<internal::Session>(session.release(), DeleteUnlessForked));
}

Result<std::optional<Task>> Client::NextTask(Timeout timeout) {
  ASSIGN_OR_RETURN(CheckInResult result, Ask(/*wait=*/true, timeout));
  return std::move(result.task);
}

Result<CheckInResult> Client::CheckIn(Timeout timeout) { return Ask(/*wait=*/false, timeout); }

Result<CheckInResult> Client::Ask(bool wait, Timeout timeout) {
  RETURN_IF_ERROR(internal::CheckNotForked());
  ASSIGN_OR_RETURN(auto answer, session_->Run(timeout, [&](const std::stop_token& stop) {
    return session_->CheckIn(wait, stop);
  }));
  CheckInResult result{.finished = answer.finished, .come_back_after = answer.come_back_after};
  if (answer.task != nullptr) result.task = Task(session_, std::move(answer.task));
  return result;
}

Result<PublishedModel> Client::FindModel(const std::string& job, Timeout timeout) {
  RETURN_IF_ERROR(internal::CheckNotForked());
  ASSIGN_OR_RETURN(internal::PublishedCopy * copy,
                   session_->Run(timeout, [&](const std::stop_token& stop) {
                     return session_->FindModel(job, stop);
                   }));
  return PublishedModel(
      std::make_shared<PublishedModel::State>(PublishedModel::State{session_, *copy}));
}

Result<Model> Client::FetchModel(Timeout timeout) {
  using std::chrono::milliseconds;
  const auto began = std::chrono::steady_clock::now();
  ASSIGN_OR_RETURN(PublishedModel found, FindModel("", timeout));
  const auto spent = std::chrono::floor<milliseconds>(std::chrono::steady_clock::now() - began);
  return found.Fetch(timeout ? Timeout(std::max(milliseconds(0), *timeout - spent)) : timeout);
}

std::optional<PendingUpdate> Client::pending() const { return session_->pending(); }

Status Client::DiscardPending() {
  RETURN_IF_ERROR(internal::CheckNotForked());
  session_->DiscardPending();
  return {};
}

std::optional<uint64_t> Client::held_version() const {
  const uint64_t version = session_->held_version();
  return version != 0 ? std::optional(version) : std::nullopt;
}

void Client::Cancel() {
  if (!internal::IsForked()) session_->canceller().Cancel();
}

void Client::Interrupt() {
  if (!internal::IsForked()) session_->canceller().Interrupt();
}

}  // namespace fedpress
