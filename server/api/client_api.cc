#include "server/api/client_api.h"

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "core/hash.h"
#include "core/report.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr Milliseconds kLongestPoll = std::chrono::minutes(1);

// A client drops its model when it gets another manifest.
uint64_t HeldVersion(const Caller& caller, const Terms& terms) {
  const bool is_outdated =
      caller.held_manifest_id != 0 && caller.held_manifest_id != terms.manifest_id;
  return is_outdated ? 0 : caller.held_version;
}

// The version on which the client's download is best built.
uint64_t BestBase(const Caller& caller, bool has_first_model, const Terms& terms,
                  const ServedModel& model) {
  const uint64_t held = HeldVersion(caller, terms);
  return has_first_model && model.IsCloserToFirstModel(terms, held) ? terms.first_model.patched
                                                                    : held;
}

}  // namespace

void ClientApi::PostFor(const Caller& caller, Executor::Work work) {
  downloads_.HasEncodedFrozenFor(caller.capabilities) ? executor_.Post(std::move(work))
                                                      : executor_.PostEncode(std::move(work));
}

// `work` runs on this thread if it will find nothing to encode.
void ClientApi::WhenEncoded(const Caller& caller, bool has_first_model, const OpenRound& round,
                            Executor::Work work) {
  const auto terms = downloads_.TermsFor(caller.capabilities, round.is_evaluation());
  if (!terms.ok()) return work();
  const ServedModel& model = round.model->For(**terms);
  if (model.IsEncodedFor(**terms, BestBase(caller, has_first_model, **terms, model))) return work();
  executor_.PostEncode(std::move(work));
}

void ClientApi::CheckIn(const Caller& caller, Milliseconds patience, std::stop_token abandoned,
                        Reply<CheckInAnswer> reply, std::optional<OtherJobs> others) {
  PostFor(caller, [this, caller, patience, abandoned = std::move(abandoned),
                   reply = std::move(reply), others = std::move(others)] {
    const Result<Capabilities> able = CheckEligible(caller);
    if (!able.ok()) return reply(able.status());
    const auto answer_later = [this, caller, able = *able, reply,
                               others](Scheduler::Answer answer) {
      const bool has_task = answer.kind == Scheduler::Answer::Kind::kTask;
      const bool is_taken = has_task && others && !others->claim();
      executor_.Post([=, this] {
        if (is_taken) {
          scheduler_.Release(answer.version, caller.name);
          return reply(CheckInAnswer(NoTaskYet{}));
        }
        const std::shared_ptr<const OpenRound> round = current_.Get();
        const auto send = [=, this] { reply(Answer(caller, able, answer, round)); };
        if (!has_task) return send();
        WhenEncoded(caller, able.features.contains(kFirstModelFeature), *round, send);
      });
    };
    scheduler_.AwaitTask({caller.name, std::min(patience, kLongestPoll), abandoned, answer_later,
                          able->trains, able->evaluates,
                          others ? std::optional(others->ahead) : std::nullopt});
  });
}

Result<Capabilities> ClientApi::CheckEligible(const Caller& caller) {
  RETURN_IF_ERROR(driver_.CheckServing());
  ASSIGN_OR_RETURN(Capabilities able, Capabilities::Parse(AsBytes(caller.capabilities)));
  if (!able.trains && !(able.evaluates && config_.evaluation.rules)) {
    return FailedPrecondition("the job has only train tasks, and the client does not take them");
  }
  RETURN_IF_ERROR(CheckCanKeepPrivacy(config_.privacy, has_sums_, able));
  RETURN_IF_ERROR(CheckAttributes(caller.attributes));
  RETURN_IF_ERROR(config_.eligibility.CheckStated(caller.attributes, caller.verified));
  RETURN_IF_ERROR(
      downloads_.TermsFor(caller.capabilities, /*is_evaluation=*/!able.trains).status());
  return able;
}

Result<CheckInAnswer> ClientApi::Answer(const Caller& caller, const Capabilities& able,
                                        Scheduler::Answer answer,
                                        const std::shared_ptr<const OpenRound>& round) {
  using Kind = Scheduler::Answer::Kind;
  if (answer.kind == Kind::kFinished) return JobFinished{};
  if (answer.come_back) return NoTaskYet{*answer.come_back, /*is_paced=*/true};
  if (answer.kind != Kind::kTask || answer.version != round->version) return NoTaskYet{};

  ASSIGN_OR_RETURN(auto terms, downloads_.TermsFor(caller.capabilities, round->is_evaluation()));
  ServedModel& model = round->model->For(*terms);
  const bool has_first_model = able.features.contains(kFirstModelFeature);
  const uint64_t base = BestBase(caller, has_first_model, *terms, model);
  const Result<DownloadPlan> plan = model.Pack(*terms, base, {});
  if (!plan.ok()) {
    scheduler_.Release(round->version, caller.name);
    if (plan.status().code() == StatusCode::kIoError) {
      uint64_t bytes = 0;
      for (const ManifestEntry& entry : terms->manifest)
        bytes += entry.IsUploaded() ? entry.type.bytes() : 0;
      scheduler_.Hold(round->version, Scheduler::Trouble::WithDisk(plan.status(), bytes));
    }
    return plan.status();
  }
  if (!round->is_evaluation()) downloads_.usage().NoteTask(terms);
  Offer offer{.round = round,
              .token = tokens_.Issue(caller.name, round->version),
              .terms = terms,
              .edition = model.edition().id,
              .download_bytes = plan->frames.bytes_left(),
              .time_left = answer.time_left,
              .seed = Hash64(caller.name, round->seed),
              .is_last = round->number >= config_.rounds &&
                         (round->is_evaluation() || !able.evaluates || !config_.evaluation.rules),
              // A client may go on with its task at another server, which must understand it too.
              .short_capabilities = terms->has_low_rank ? able.Abbreviate() : "",
              .first_model = {.frozen = has_first_model ? terms->first_model.frozen : 0}};
  if (base == terms->first_model.patched && plan->patches > 0) {
    ASSIGN_OR_RETURN(const DownloadPlan whole, model.Pack(*terms, 0, {}));
    offer.first_model.patched = base;
    offer.bytes_from_first_model = std::exchange(offer.download_bytes, whole.frames.bytes_left());
  }
  return offer;
}

void ClientApi::OpenDownload(const Caller& caller, DownloadRequest request, Reply<Download> reply) {
  if (request.published)
    return published_.OpenDownload(caller, *std::move(request.published), std::move(reply));
  PostFor(caller, [this, caller, request = std::move(request), reply = std::move(reply)] {
    const std::shared_ptr<const OpenRound> round = current_.Get();
    WhenEncoded(caller, /*has_first_model=*/false, *round,
                [=, this] { reply(Pack(caller, request, *round)); });
  });
}

Result<Download> ClientApi::Pack(const Caller& caller, const DownloadRequest& request,
                                 const OpenRound& round) {
  ASSIGN_OR_RETURN(const uint64_t version, tokens_.Redeem(caller.name, caller.token));
  if (version == 0) return FailedPrecondition("the server now runs another job");
  Download download{.telemetry = &telemetry_};
  ASSIGN_OR_RETURN(download.terms, downloads_.TermsFor(caller.capabilities, round.is_evaluation()));
  ServedModel& model = round.model->For(*download.terms);
  download.edition = model.edition().id;
  download.cancelled = !scheduler_.Renew(version, caller.name);

  DownloadPlan& plan = download.plan;
  const FrozenWanted frozen{{request.frozen_tensors.begin(), request.frozen_tensors.end()},
                            request.held_frozen_chunks};
  ASSIGN_OR_RETURN(plan, model.Pack(*download.terms, HeldVersion(caller, *download.terms), frozen));
  download.total_bytes = plan.frames.bytes_left();
  if (request.resume_stream_id == plan.id) {
    download.from_start = plan.frames;
    download.skipped_chunks = plan.frames.Skip(request.resume_chunks);
    return download;
  }
  if (request.resume_stream_id != 0) {  // What the client held is half overwritten.
    ASSIGN_OR_RETURN(plan, model.Pack(*download.terms, 0, frozen));
    download.total_bytes = plan.frames.bytes_left();
  }
  download.drift = plan.patches > 0 ? request.held_drift + plan.drift : 0;
  download.is_too_far_off = download.drift > model.most_drift();
  telemetry_.traffic().Count({.uncompressed_down = plan.uncompressed_bytes});
  return download;
}

void ClientApi::Watch(const Caller& caller, Milliseconds patience, std::stop_token abandoned,
                      Reply<TaskState> reply) {
  const Status serving = driver_.CheckServing();
  const Result<uint64_t> version =
      serving.ok() ? tokens_.Redeem(caller.name, caller.token) : serving;
  if (!version.ok()) return executor_.Post([version, reply] { reply(version.status()); });
  // Three chances to renew within each lease.
  patience = std::min({patience, config_.round_rules.lease / 3, kLongestPoll});
  scheduler_.AwaitCancellation(
      *version,
      {caller.name, patience, std::move(abandoned),
       [this, reply = std::move(reply)](Scheduler::Answer answer) {
         executor_.Post([=] {
           reply(TaskState{answer.kind == Scheduler::Answer::Kind::kCancelled, answer.time_left});
         });
       }});
}

void ClientApi::Secure(const Caller& caller, SecureExchange::Request request, Milliseconds patience,
                       const std::stop_token& abandoned,
                       const Reply<SecureExchange::Response>& reply) {
  const Result<uint64_t> version =
      secure_ != nullptr ? tokens_.Redeem(caller.name, caller.token)
                         : FailedPrecondition("the job does not use secure aggregation");
  if (!version.ok()) return executor_.Post([version, reply] { reply(version.status()); });
  request.version = *version;
  request.from.name = caller.name;
  request.from.certificate = caller.certificate;
  if (request.has_other_jobs) patience = std::min(patience, config_.round_rules.timeout / 4);
  PollSecure(std::make_shared<const SecureExchange::Request>(std::move(request)),
             clock_.Now() + std::min(patience, kLongestPoll * 5 / 6), abandoned, reply);
}

void ClientApi::PollSecure(const std::shared_ptr<const SecureExchange::Request>& request,
                           Time until, const std::stop_token& abandoned,
                           const Reply<SecureExchange::Response>& reply) {
  executor_.Post([=, this] {
    Result<SecureExchange::Response> response = secure_->Exchange(*request);
    if (!response.ok()) return reply(response);
    if (const Status leads =
            std::holds_alternative<Verdict>(*response) ? driver_.Confirm() : Status();
        !leads.ok())
      return reply(leads);
    if (auto* prompt = std::get_if<SecureExchange::Prompt>(&*response);
        prompt != nullptr && prompt->upload_version != 0)
      prompt->upload_token = tokens_.Issue(request->from.name, prompt->upload_version);
    const auto* wait = std::get_if<SecureExchange::Wait>(&*response);
    if (wait != nullptr && secure_->long_polls().dismissed())
      return reply(Unavailable("the job is closing"));
    if (wait == nullptr || abandoned.stop_requested() || clock_.Now() >= until)
      return reply(response);
    secure_->long_polls().Hold(wait->generation, until, abandoned,
                               [=, this] { PollSecure(request, until, abandoned, reply); });
  });
}

Status ClientApi::Release(const Caller& caller, std::string_view reason) {
  ASSIGN_OR_RETURN(const uint64_t version, tokens_.Redeem(caller.name, caller.token));
  if (!reason.empty()) {
    const Absence absence{caller.name, "gave back", Quoted(reason)};
    telemetry_.NoteRefusal({RefusalReason::kIneligible, "a task", caller.name, absence.reason});
    scheduler_.NoteAbsence(version, absence);
  }
  scheduler_.Release(version, caller.name);
  return {};
}

void ClientApi::KeepPlace(const Caller& caller) {
  const Result<uint64_t> version = tokens_.Redeem(caller.name, caller.token);
  if (version.ok() && !scheduler_.Renew(*version, caller.name) && secure_ != nullptr)
    secure_->masked_scheduler().Renew(*version, caller.name);
}

}  // namespace fedpress
