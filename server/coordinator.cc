#include "server/coordinator.h"

#include <algorithm>
#include <cmath>
#include <future>

#include <spdlog/logger.h>

#include "core/errors.h"
#include "core/hash.h"
#include "core/report.h"

namespace fedpress {
namespace {

using Kind = Lobby::Answer::Kind;

constexpr Milliseconds kLongestPoll = std::chrono::minutes(1);
constexpr Milliseconds kShortestAbsence = std::chrono::seconds(1);

// Workers spend much of their time waiting for a sync, so there are more of them than cores.
size_t WorkersFor(size_t threads) { return std::max<size_t>(4, 2 * threads); }

// A random time within half of `pause` either way, or as wide a range from the shortest absence. So
// clients that are sent away together do not come back together.
Milliseconds SpreadAround(Milliseconds pause) {
  const Milliseconds width = std::max(kShortestAbsence, pause);
  return std::max(kShortestAbsence, width / 2) +
         Milliseconds(RandomId() % static_cast<uint64_t>(width.count()));
}

}  // namespace

std::vector<Mapping> Download::NextFrame() {
  const uint64_t before = parcel.frames.bytes_left();
  std::vector<Mapping> pieces = parcel.frames.NextFrame();
  traffic->Count({.down = before - parcel.frames.bytes_left()});
  for (const Mapping& piece : pieces) instruments->CountRecords(Flow::kDown, piece.bytes);
  return pieces;
}

Result<std::unique_ptr<Coordinator>> Coordinator::Assemble(JobConfig config,
                                                           std::shared_ptr<spdlog::logger> log,
                                                           std::unique_ptr<Store> store,
                                                           const DriverMaker& make_driver) {
  JobCodecs codecs = JobTensors::CodecsFor(config, store->job().tensors);
  std::unique_ptr<Coordinator> made(
      new Coordinator(std::move(config), std::move(log), std::move(store), std::move(codecs)));
  made->driver_ = make_driver(
      {made->config_, *made->store_, made->lobby_, made->secure_, made->relays_, made->traffic_,
       made->activity_.instruments(), made->patcher_, made->workshop_, *made->log_,
       [&uploads = made->uploads_](const auto& versions) { uploads.KeepOnly(versions); }});
  RETURN_IF_ERROR(made->driver_->Recover());
  return made;
}

Coordinator::Coordinator(JobConfig config, std::shared_ptr<spdlog::logger> log,
                         std::unique_ptr<Store> store, JobCodecs codecs)
    : config_(std::move(config)),
      log_(std::move(log)),
      store_(std::move(store)),
      tickets_(store_->job().id, store_->token_key()),
      admin_secret_(AdminSecret(store_->token_key())),
      number_crunchers_(config_.threads - 1),  // The thread that asks for help works too.
      workshop_{store_->epoch_folder(), number_crunchers_,
                [this](const std::string& warning) { log_->warn(warning); },
                [this](const Checksums& model) { return store_->CheckUnchanged(model); }},
      frozen_(store_->fixed(), config_.seed, workshop_),
      patcher_(*store_, codecs, number_crunchers_),
      exact_negotiator_(store_->job(), EvaluationCodecs(store_->job().tensors, codecs), frozen_),
      negotiator_(store_->job(), std::move(codecs), frozen_),
      activity_(config_.registry),
      lobby_(std::chrono::steady_clock::now),
      workers_(WorkersFor(config_.threads)) {}

Coordinator::~Coordinator() {
  Dismiss();
  // Check-ins on the encoder hand their answers to the workers, which go first.
  std::promise<void> drained;
  encoder_.Post([&drained] { drained.set_value(); });
  drained.get_future().wait();
}

void Coordinator::Dismiss() {
  lobby_.Dismiss();
  secure_.parking().Dismiss();
  relays_.parking().Dismiss();
}

void Coordinator::CheckIn(Caller caller, Milliseconds patience, std::stop_token abandoned,
                          Reply<CheckInAnswer> reply) {
  ThreadPool& pool = PoolFor(caller.capabilities);
  pool.Post([this, caller = std::move(caller), patience, abandoned = std::move(abandoned),
             reply = std::move(reply)] {
    const Result<Capabilities> able = CheckEligible(caller);
    if (!able.ok()) return reply(able.status());
    const auto answer_later = [this, caller, evaluates = able->evaluates,
                               reply](Lobby::Answer answer) {
      workers_.Post([=, this] {
        const std::shared_ptr<ServedVersion> served = driver_->served();
        const auto send = [=, this] { reply(Answer(caller, evaluates, answer, served)); };
        answer.kind == Kind::kTask ? WhenEncoded(caller, served, send) : send();
      });
    };
    lobby_.AwaitTask({caller.name, std::min(patience, kLongestPoll), abandoned, answer_later,
                      able->trains, able->evaluates});
  });
}

Result<Capabilities> Coordinator::CheckEligible(const Caller& caller) {
  RETURN_IF_ERROR(CheckServing());
  ASSIGN_OR_RETURN(Capabilities able, Capabilities::Parse(AsBytes(caller.capabilities)));
  if (!able.trains && !(able.evaluates && config_.evaluation.rules)) {
    return FailedPrecondition("the job has only train tasks, and the client does not take them");
  }
  RETURN_IF_ERROR(CheckCanKeepPrivacy(config_.privacy, able));
  RETURN_IF_ERROR(CheckAttributes(caller.attributes));
  RETURN_IF_ERROR(config_.requirements.Check(caller.attributes));
  RETURN_IF_ERROR(TermsFor(caller, /*evaluation=*/!able.trains).status());
  return able;
}

Result<std::shared_ptr<const Terms>> Coordinator::TermsFor(const Caller& caller, bool evaluation) {
  Negotiator& negotiator =
      evaluation && config_.evaluation.lossless ? exact_negotiator_ : negotiator_;
  return negotiator.TermsFor(AsBytes(caller.capabilities));
}

ThreadPool& Coordinator::PoolFor(std::string_view capabilities) {
  // Both send frozen tensors alike, so either has encoded them for the other.
  const bool is_quick = negotiator_.IsQuick(AsBytes(capabilities)) ||
                        exact_negotiator_.IsQuick(AsBytes(capabilities));
  return is_quick ? workers_ : encoder_;
}

// For a thread of PoolFor(), on which `work` runs too if it has nothing to encode.
void Coordinator::WhenEncoded(const Caller& caller, const std::shared_ptr<ServedVersion>& served,
                              std::function<void()> work) {
  const Result<std::shared_ptr<const Terms>> terms = TermsFor(caller, served->is_evaluation());
  if (!terms.ok() || served->IsEncodedFor(**terms)) return work();
  encoder_.Post(std::move(work));
}

Result<CheckInAnswer> Coordinator::Answer(const Caller& caller, bool evaluates,
                                          Lobby::Answer answer,
                                          const std::shared_ptr<ServedVersion>& served) {
  if (answer.kind == Kind::kFinished) return JobFinished{};
  if (answer.kind == Kind::kTask && answer.version != served->id()) return NoTaskYet{};
  if (answer.kind != Kind::kTask) {
    // The open round may well take as long as the last one did.
    return NoTaskYet{SpreadAround(std::min(served->last_round_time(), answer.time_left))};
  }
  ASSIGN_OR_RETURN(auto terms, TermsFor(caller, served->is_evaluation()));
  const Result<Parcel> parcel = served->Pack(*terms, caller.held_version, {});
  if (!parcel.ok()) {
    lobby_.Release(served->id(), caller.name);
    if (parcel.status().code() == StatusCode::kIoError) {
      lobby_.Hold(served->id(),
                  Lobby::Trouble::WithDisk(parcel.status(), UploadedBytes(store_->job().tensors)));
    }
    return parcel.status();
  }
  if (!served->is_evaluation()) activity_.NoteTask(terms);
  return Offer{.token = tickets_.Issue(caller.name, served->id()),
               .terms = std::move(terms),
               .version = served->edition().id,
               .round = served->round(),
               .download_bytes = parcel->frames.bytes_left(),
               .time_left = answer.time_left,
               .seed = Hash64(caller.name, served->seed()),
               .is_evaluation = served->is_evaluation(),
               .is_last = served->round() >= config_.rounds &&
                          (served->is_evaluation() || !evaluates || !config_.evaluation.rules),
               .privacy = PrivacyTerms::For(config_, served->account()),
               .task_version = served->id()};
}

void Coordinator::Watch(const Caller& caller, bool at_once, std::stop_token abandoned,
                        Reply<TaskState> reply) {
  const Status serving = CheckServing();
  const Result<uint64_t> version =
      serving.ok() ? tickets_.Redeem(caller.name, caller.token) : serving;
  if (!version.ok()) return workers_.Post([version, reply] { reply(version.status()); });
  // Three chances to renew within each lease.
  const Milliseconds patience =
      at_once ? Milliseconds(0) : std::min(config_.round_rules.lease / 3, kLongestPoll);
  lobby_.AwaitCancellation(*version,
                           {caller.name, patience, std::move(abandoned),
                            [this, reply = std::move(reply)](Lobby::Answer answer) {
                              workers_.Post([=] {
                                reply(TaskState{answer.kind == Kind::kCancelled, answer.time_left});
                              });
                            }});
}

void Coordinator::Secure(const Caller& caller, SecureDesk::Request request,
                         const std::stop_token& abandoned,
                         const Reply<SecureDesk::Response>& reply) {
  const Result<uint64_t> version =
      config_.privacy.secure ? tickets_.Redeem(caller.name, caller.token)
                             : FailedPrecondition("the job does not use secure aggregation");
  if (!version.ok()) return workers_.Post([version, reply] { reply(version.status()); });
  request.version = *version;
  request.from.name = caller.name;
  request.from.certificate = caller.certificate;
  PollSecure(std::make_shared<const SecureDesk::Request>(std::move(request)),
             std::chrono::steady_clock::now() + kLongestPoll * 5 / 6, abandoned, reply);
}

void Coordinator::PollSecure(const std::shared_ptr<const SecureDesk::Request>& request, Time until,
                             const std::stop_token& abandoned,
                             const Reply<SecureDesk::Response>& reply) {
  workers_.Post([=, this] {
    Result<SecureDesk::Response> response = secure_.Exchange(*request);
    if (!response.ok()) return reply(response);
    if (const Status leads =
            std::holds_alternative<Verdict>(*response) ? driver_->Confirm() : Status();
        !leads.ok())
      return reply(leads);
    if (auto* prompt = std::get_if<SecureDesk::Prompt>(&*response);
        prompt != nullptr && prompt->upload_version != 0)
      prompt->upload_token = tickets_.Issue(request->from.name, prompt->upload_version);
    const auto* wait = std::get_if<SecureDesk::Wait>(&*response);
    if (wait != nullptr && secure_.parking().dismissed())
      return reply(Unavailable("the server is stopping"));
    if (wait == nullptr || abandoned.stop_requested() || std::chrono::steady_clock::now() >= until)
      return reply(response);
    secure_.parking().Park(wait->generation, until, abandoned,
                           [=, this] { PollSecure(request, until, abandoned, reply); });
  });
}

Status Coordinator::Release(const Caller& caller, std::string_view reason) {
  ASSIGN_OR_RETURN(const uint64_t version, tickets_.Redeem(caller.name, caller.token));
  if (!reason.empty()) {
    const Absence absence{caller.name, "gave back", Quoted(reason)};
    activity_.NoteRefusal({RefusalReason::kIneligible, "a task", caller.name, absence.reason});
    lobby_.NoteAbsence(version, absence);
  }
  lobby_.Release(version, caller.name);
  return {};
}

void Coordinator::KeepPlace(const Caller& caller) {
  const Result<uint64_t> version = tickets_.Redeem(caller.name, caller.token);
  if (version.ok() && !lobby_.Renew(*version, caller.name))
    secure_.masked_lobby().Renew(*version, caller.name);
}

void Coordinator::OpenDownload(Caller caller, DownloadWishes wishes, Reply<Download> reply) {
  ThreadPool& pool = PoolFor(caller.capabilities);
  pool.Post(
      [this, caller = std::move(caller), wishes = std::move(wishes), reply = std::move(reply)] {
        const std::shared_ptr<ServedVersion> served = driver_->served();
        WhenEncoded(caller, served, [=, this] { reply(PackDownload(caller, wishes, served)); });
      });
}

Result<Download> Coordinator::PackDownload(const Caller& caller, const DownloadWishes& wishes,
                                           std::shared_ptr<ServedVersion> served) {
  ASSIGN_OR_RETURN(const uint64_t version, tickets_.Redeem(caller.name, caller.token));
  if (version == 0) return FailedPrecondition("the server now runs another job");
  Download download{
      .served = std::move(served), .traffic = &traffic_, .instruments = &activity_.instruments()};
  ASSIGN_OR_RETURN(download.terms, TermsFor(caller, download.served->is_evaluation()));

  download.cancelled = !lobby_.Renew(version, caller.name);

  Parcel& parcel = download.parcel;
  const std::set<uint32_t> frozen(wishes.frozen_tensors.begin(), wishes.frozen_tensors.end());
  ASSIGN_OR_RETURN(parcel, download.served->Pack(*download.terms, caller.held_version, frozen));
  download.total_bytes = parcel.frames.bytes_left();
  if (wishes.resume_stream_id == parcel.id) {
    download.skipped_chunks = parcel.frames.Skip(wishes.resume_chunks);
    return download;
  }
  if (wishes.resume_stream_id != 0) {  // What it held is half overwritten.
    ASSIGN_OR_RETURN(parcel, download.served->Pack(*download.terms, 0, frozen));
    download.total_bytes = parcel.frames.bytes_left();
  }
  traffic_.Count({.uncompressed_down = parcel.uncompressed_bytes});
  return download;
}

Status Coordinator::SetPaused(bool paused) {
  if (config_.is_relay) return FailedPrecondition("this is a relay; ask its root");
  RETURN_IF_ERROR(store_->SetPaused(paused));
  lobby_.SetPaused(paused);
  log_->info(paused ? "an admin has paused the job" : "an admin has resumed the job");
  return {};
}

Result<Rollback> Coordinator::RollBack(uint32_t round) {
  ASSIGN_OR_RETURN(Rollback done, driver_->RollBack(round));
  log_->warn("an admin has rolled the job back from round {} to round {}", done.from_round, round);
  return done;
}

Readings Coordinator::Read() {
  Readings readings{driver_->status(), lobby_.Present(), 0, relays_.count()};
  const Result<std::vector<Path>> files =
      store_->SpooledFiles(config_.privacy.secure ? SideVersion(served()->id()) : served()->id());
  for (const Path& file : files.ok() ? *files : std::vector<Path>()) {
    std::error_code gone;
    if (const uint64_t bytes = file_size(file, gone); !gone) readings.spool_bytes += bytes;
  }
  return readings;
}

Result<Activity::Usage> Coordinator::MainUsage() {
  Activity::Usage usage = activity_.MostUsed();
  if (usage.terms != nullptr) return usage;
  ASSIGN_OR_RETURN(usage.terms,
                   negotiator_.TermsFor(AsBytes(Capabilities::Full(config_.registry).Serialize())));
  return usage;
}

Result<UploadTurn> Coordinator::OpenUpload(const Caller& caller, UploadWishes wishes) {
  RETURN_IF_ERROR(CheckServing());
  ASSIGN_OR_RETURN(const uint64_t version, tickets_.Redeem(caller.name, caller.token));
  if (caller.is_relay) return OpenSum(caller, version, wishes.update_id);
  const std::shared_ptr<ServedVersion> served = driver_->served();
  const bool is_evaluation = served->is_evaluation() && served->id() == version;
  ASSIGN_OR_RETURN(const Capabilities able, Capabilities::Parse(AsBytes(caller.capabilities)));
  ASSIGN_OR_RETURN(auto terms, TermsFor(caller, is_evaluation || !able.trains));
  const PrivacyConfig& privacy = config_.privacy;
  Participant from{
      .name = caller.name, .update_id = wishes.update_id, .certificate = caller.certificate};
  if (is_evaluation || !privacy.WithholdsReports()) from.report = std::move(wishes.report);
  if (!std::isfinite(wishes.clip_vote)) return InvalidArgument("expected a finite clip vote");
  if (privacy.clients_add_noise && privacy.clip_quantile && !privacy.secure && !is_evaluation)
    from.clip_vote = std::clamp(wishes.clip_vote, -1e9, 1e9);

  std::shared_ptr<const Manifest> masked = secure_.MaskedManifest(version);
  if (masked != nullptr) {
    if (wishes.masked_tallies.size() != Tallies::kCodes)
      return InvalidArgument("expected {} masked tallies", Tallies::kCodes);
    from.masked = {version, std::move(wishes.masked_tallies)};
  } else if (privacy.secure && !is_evaluation && version == served->id()) {
    return FailedPrecondition("the job takes only masked updates");
  }
  Lobby& lobby = masked != nullptr ? secure_.masked_lobby() : lobby_;
  auto upload = std::make_unique<Upload>(
      Upload::Context{*store_, lobby, traffic_, activity_, std::move(terms), is_evaluation,
                      *driver_, std::move(masked)},
      version, wishes.manifest_id, std::move(from));
  return uploads_.TakeTurn(caller.name, std::move(upload));
}

// Relays may share a credential, so a sum goes by its relay's instance.
Result<UploadTurn> Coordinator::OpenSum(const Caller& relay, uint64_t assignment,
                                        uint64_t instance) {
  std::shared_ptr<const Manifest> manifest = relays_.SumManifest(assignment, instance);
  // A sum that is no longer due finds no round, and is told that it is too late.
  const uint64_t version = manifest != nullptr ? assignment : 1;
  if (manifest == nullptr) manifest = std::make_shared<const Manifest>();
  const std::string name = fmt::format("{} {}", relay.name, IdText(instance));
  return uploads_.TakeTurn(
      name, std::make_unique<Upload>(
                Upload::Context{*store_, relays_.sums_lobby(), relays_traffic_, activity_, nullptr,
                                false, *driver_, std::move(manifest)},
                version, 0, Participant{.name = name, .update_id = instance}));
}

}  // namespace fedpress
