#include "client/session/session.h"

#include <algorithm>

#include "client/transport/connection_options.h"
#include "compression/negotiation.h"
#include "core/crypto.h"
#include "core/errors.h"
#include "core/report.h"

namespace fedpress::internal {
namespace {

constexpr const char* kTaskFile = "task";
constexpr const char* kAppStateFile = "app/state";  // See Task::app_dir.
constexpr const char* kNextAppStateFile = "app/next";
constexpr const char* kTrustedMark = "trusted";

// A digest of the options by which the client verifies its server.
std::string TrustIdOf(const ClientOptions& options) {
  return options.insecure && options.ca.empty() ? "insecure"
                                                : Sha256(options.server_name + "\n" + options.ca);
}

Result<Capabilities> CapabilitiesOf(const ClientOptions& options) {
  Capabilities able = Capabilities::Full(options.registry);
  if (!options.codecs.empty()) able.download.clear();
  for (const std::string& name : options.codecs) {
    ASSIGN_OR_RETURN(const auto codec, Within(FindCodec(name, options.registry), "codecs"));
    able.download.insert(codec->Info().id);
  }
  able.upload = able.download;
  if (!options.first_model.empty()) {
    RETURN_IF_ERROR(Within(File::Open(options.first_model).status(), "first_model"));
    able.features.insert(kFirstModelFeature);
  }
  if (options.kinds.empty()) return InvalidArgument("kinds: expected at least one kind of task");
  able.trains = std::ranges::count(options.kinds, TaskKind::kTrain) > 0;
  able.evaluates = std::ranges::count(options.kinds, TaskKind::kEvaluate) > 0;
  return able;
}

}  // namespace

Result<std::unique_ptr<Session>> Session::Create(ClientOptions options,
                                                 const TransportFactory& make_transport) {
  RETURN_IF_ERROR(CheckConnectionOptions(options));
  RETURN_IF_ERROR(CheckAttributes(options.attributes));
  ASSIGN_OR_RETURN(const Capabilities capabilities, CapabilitiesOf(options));
  ASSIGN_OR_RETURN(
      StateFolder folder,
      StateFolder::Open(options.state_dir, [log = options.log](const std::string& warning) {
        if (log) log(LogLevel::kWarning, warning);
      }));
  ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport, make_transport(options));
  std::unique_ptr<Session> session(new Session(std::move(options), capabilities.Serialize(),
                                               std::move(folder), std::move(transport)));
  session->Restore();
  RETURN_IF_ERROR(session->folder_.FinishLoading());
  return session;
}

Session::Session(ClientOptions options, std::string capabilities, StateFolder folder,
                 std::unique_ptr<Transport> transport)
    : options_(std::move(options)),
      retry_{options_.give_up_after, options_.log},
      capabilities_(std::move(capabilities)),
      transport_(std::move(transport)),
      folder_(std::move(folder)),
      checks_(options_, folder_),
      round_limit_(options_, folder_),
      jobs_(options_, folder_, round_limit_) {}

void Session::Log(LogLevel level, std::string_view message) const {
  if (options_.log) options_.log(level, message);
}

void Session::Restore() {
  const Result<std::vector<std::string>> trusted = folder_.Marks(kTrustedMark);
  folder_knows_credentials_work_ =
      trusted.ok() && std::ranges::count(*trusted, TrustIdOf(options_)) > 0;
  if (folder_knows_credentials_work_) transport_->NoteCredentialsWork();

  if (folder_.Has(kTaskFile)) jobs_.Load();
  const bool has_task = folder_.Load(kTaskFile, [this](StateReader& reader) -> Status {
    v1::Task offer;
    if (!offer.ParseFromString(reader.Text())) return DataLoss("it holds no task");
    if (offer.manifest_id() != model().manifest_id()) return DataLoss("its manifest is gone");
    const bool is_handed = model().RestoreHandOvers(reader);
    if (!is_handed && model().version() != offer.version()) ChooseBase(offer);
    task_ = std::make_shared<OpenTask>(std::move(offer), jobs_.name(), model(), folder_);
    task_->handed = is_handed;
    if (task_->handed) task_->version = model().version();
    return {};
  });
  if (!has_task) return EndTask({});
  // The run that took the task may have asked for less privacy than this one. If so, its update is
  // dropped here, and the next check-in gives the task back.
  if (const Status offered = checks_.CheckPrivacyOf(task_->offer); !offered.ok()) {
    Log(LogLevel::kWarning,
        "nothing is sent for the task that an earlier run left: " + offered.message());
    return FinishUpdate(/*accepted=*/false);
  }
  if (!outbox().RestoreUpdate(task_->offer)) EndTask({});
}

// A failure to save this is harmless: the next run just fails at once, and does not retry, if it
// cannot verify the server.
void Session::RememberWorkingCredentials() {
  if (folder_knows_credentials_work_ || !transport_->credentials_work()) return;
  folder_knows_credentials_work_ = folder_.SetMark(kTrustedMark, TrustIdOf(options_)).ok();
}

void Session::Watch() {
  watcher_ = StartWatcher(task_, *transport_, canceller_.cancellation(), options_.sign != nullptr);
}

void Session::OnServerSilent() {
  Log(LogLevel::kWarning, "the server has not answered; the next call makes a new connection");
  // The watcher's long poll is still on the old connection, so it starts again.
  if (watcher_.joinable()) Watch();
}

void Session::SaveTask() const {
  folder_.Save(kTaskFile, [this](StateWriter& writer) {
    writer.Text(task_->offer.SerializeAsString());
    model().SaveHandOvers(writer);
  });
}

Status Session::GiveBack(const OpenTask& task) {
  if (&task != task_.get() || AwaitsFinalReceipt()) return {};
  if (outbox().may_have_arrived()) {
    return FailedPrecondition(
        "the task of round {} cannot be given back, since the server may already have its update; "
        "the next submit or check-in finishes delivering it",
        task.offer.round());
  }
  Release("", {});
  return {};
}

std::optional<PendingUpdate> Session::pending() const {
  if (!outbox().has_update()) return std::nullopt;
  return PendingUpdate{task_->offer.round(), outbox().update_bytes(), AwaitsFinalReceipt()};
}

// An update that a relay has taken will almost surely count, and so must go into the residuals.
void Session::DiscardPending() {
  if (!outbox().has_update()) return;
  if (!AwaitsFinalReceipt()) return Release("", {});
  FinishUpdate(/*accepted=*/true);
  EndTask(task_->receipt);
}

void Session::Leave(const OpenTask& task) {
  if (&task != task_.get() || AwaitsFinalReceipt()) return;
  if (!folder_.enabled() && !outbox().has_update()) return Release("", {});
  watcher_ = {};
  task_is_with_app_ = false;
}

// Ends the open task and any update of it, and frees its place.
void Session::Release(std::string_view reason, const std::stop_token& stop) {
  watcher_ = {};
  const std::shared_ptr<OpenTask> task = task_;
  task->given_back = true;
  EndTask({});  // First, so that a crash cannot bring the update back.
  if (!task->round_closed) ReleaseLease(task->offer, reason, *transport_, stop);
}

// The app's state goes first. After a crash in between, the update is sent and accepted again.
void Session::FinishUpdate(bool accepted) {
  if (folder_.Has(kNextAppStateFile))
    accepted ? folder_.Rename(kNextAppStateFile, kAppStateFile) : folder_.Drop(kNextAppStateFile);
  outbox().Finish(accepted);
}

void Session::EndTask(std::optional<Receipt> receipt) {
  watcher_ = {};
  if (task_ != nullptr) {
    const bool has_other_jobs = options_.job == kAnyJob && !task_->job.empty();
    last_round_is_over_ =
        task_->offer.is_last() && (receipt || task_->round_closed) && !has_other_jobs;
    task_->receipt = std::move(receipt);
  }
  folder_.Drop(kTaskFile);
  FinishUpdate(/*accepted=*/false);
  task_.reset();
  task_is_with_app_ = false;
}

}  // namespace fedpress::internal
