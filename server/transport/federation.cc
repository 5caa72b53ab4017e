#include "server/transport/federation.h"

#include <algorithm>
#include <variant>

#include "core/report.h"
#include "server/host/any_job.h"

namespace fedpress {
namespace {

void Write(const SecureExchange::Response& answer, const Call& call, v1::SecureResponse& response) {
  if (const auto* prompt = std::get_if<SecureExchange::Prompt>(&answer)) {
    response.mutable_prompt()->set_prompt(prompt->bytes);
    response.mutable_prompt()->set_upload_token(prompt->upload_token);
  } else if (const auto* verdict = std::get_if<Verdict>(&answer)) {
    *response.mutable_receipt() = call.ReceiptFor(*verdict);
  } else if (std::holds_alternative<SecureExchange::Again>(answer)) {
    response.mutable_again();
  } else {
    response.mutable_wait();
  }
}

void WritePrivacy(const OpenRound& round, v1::Task& task) {
  const PrivacyTerms& terms = round.privacy;
  v1::Privacy& privacy =
      round.is_evaluation() ? *task.mutable_job_privacy() : *task.mutable_privacy();
  privacy.set_fewest_in_sum(terms.fewest_in_sum);
  privacy.set_clip_norm(terms.noise.clip_norm);
  privacy.set_noise_stddev(terms.noise.stddev);
  privacy.set_vote_stddev(terms.noise.vote_stddev);
  privacy.set_votes(terms.votes);
  privacy.set_withholds_report(terms.withholds_report);
  privacy.set_version(round.version);
  privacy.set_noise_is_distributed(terms.noise_is_distributed);
  if (!round.is_evaluation() && terms.sums_reports)
    task.mutable_summed_reports()->set_needs_examples(terms.needs_examples);
  if (round.is_evaluation() && terms.fewest_in_evaluation > 0) {
    task.mutable_summed_reports()->set_fewest_in_sum(terms.fewest_in_evaluation);
    task.mutable_summed_reports()->set_version(round.version);
  }
}

// `job` may be null unless the answer is a task.
void Write(const CheckInAnswer& answer, const v1::CheckInRequest& request, const HostedJob* job,
           v1::CheckInResponse& response) {
  constexpr uint32_t kShortestLongPollMs = 1000;
  response.set_job(request.job());
  if (std::holds_alternative<JobFinished>(answer)) {
    response.mutable_finished();
    return;
  }
  const Offer* offer = std::get_if<Offer>(&answer);
  if (offer == nullptr) {
    // A client that waits in long polls loses nothing by asking again at once.
    const auto [pause, is_paced] = std::get<NoTaskYet>(answer);
    const bool pauses = is_paced || request.wait_ms() < kShortestLongPollMs;
    response.mutable_come_back()->set_after_ms(
        pauses ? static_cast<uint32_t>(std::min<int64_t>(pause.count(), UINT32_MAX)) : 0);
    return;
  }
  const Api& api = job->api();
  if (!request.job().empty()) response.set_job(api.config.name);
  const OpenRound& round = *offer->round;
  v1::Task& task = *response.mutable_task();
  task.set_token(offer->token);
  task.set_job_id(api.clients.job_id());
  task.set_version(offer->edition);
  task.set_round(round.number);
  task.set_rounds(api.config.rounds);
  task.set_manifest_id(offer->terms->manifest_id);
  if (task.manifest_id() != request.held_manifest_id()) {
    task.set_manifest(offer->terms->manifest_bytes);
  }
  task.set_download_bytes(offer->download_bytes);
  task.set_time_left_ms(static_cast<uint64_t>(offer->time_left.count()));
  task.set_seed(offer->seed);
  task.set_short_capabilities(offer->short_capabilities);
  if (const FirstModelIds& ids = offer->first_model; ids.frozen != 0 || ids.patched != 0) {
    task.mutable_first_model()->set_frozen_id(ids.frozen);
    task.mutable_first_model()->set_patched_id(ids.patched);
    task.mutable_first_model()->set_download_bytes(offer->bytes_from_first_model);
  }
  for (const auto& [spec, tensors] : offer->terms->upload_specs) {
    v1::UploadSpec& added = *task.add_upload_specs();
    added.set_spec(spec);
    added.mutable_tensors()->Assign(tensors.begin(), tensors.end());
  }
  task.set_kind(round.is_evaluation() ? 1 : 0);
  task.set_is_last(offer->is_last && request.job() != kAnyJob);
  *task.mutable_config() = ToProto(round.config);
  if (round.is_evaluation()) task.mutable_job_privacy();
  if (api.config.privacy.IsOn()) WritePrivacy(round, task);
}

void Write(const PublishedOffer& offer, const v1::CheckInRequest& request,
           v1::Publication& answer) {
  const Catalogue& catalogue = *offer.catalogue;
  if (!catalogue.why_none.empty()) return answer.set_why_none(catalogue.why_none);
  answer.set_token(offer.token);
  answer.set_statement(catalogue.statement);
  answer.set_signature(catalogue.signature);
  answer.set_certificates(catalogue.certificates);
  if (request.held_manifest_id() != catalogue.manifest_id) answer.set_manifest(catalogue.manifest);
  if (request.held_version() != catalogue.version) answer.set_digests(catalogue.digests);
}

void FindPublished(const Api& api, const Caller& caller, const v1::CheckInRequest& request,
                   v1::CheckInResponse& response, const Unary& unary) {
  api.published.Find(caller, [&, done = unary.done](const Result<PublishedOffer>& offer) {
    if (offer.ok()) Write(*offer, request, *response.mutable_publication());
    done(offer.status());
  });
}

// A list that is too short counts as zeros, which name no tensor.
PublishedRequest FromProto(const v1::PublishedTensors& wanted) {
  PublishedRequest request{.version = wanted.version(), .held_chunks = wanted.held_chunks()};
  for (int i = 0; i < wanted.positions_size(); ++i) {
    request.tensors.push_back({wanted.positions(i), i < wanted.ids_size() ? wanted.ids(i) : 0,
                               i < wanted.bases_size() ? wanted.bases(i) : 0});
  }
  return request;
}

}  // namespace

void Handle(Call& call, const v1::CheckInRequest& request, v1::CheckInResponse& response,
            const Unary& unary) {
  if (request.protocol_version() !=
      (request.wants_published_model() ? kPublishingProtocolVersion : kProtocolVersion)) {
    return unary.done(
        FailedPrecondition("the client speaks protocol version {}, and this server only version {}",
                           request.protocol_version(), kProtocolVersion));
  }
  const bool takes_any = request.job() == kAnyJob;
  Result<Caller> caller = takes_any ? call.Describe(request) : call.CallerOf(request);
  if (!caller.ok()) return unary.done(caller.status());
  caller->attributes.insert(request.attributes().begin(), request.attributes().end());
  if (request.wants_published_model()) {
    if (takes_any) return unary.done(InvalidArgument("name the job whose model is wanted"));
    return FindPublished(call.api(), *caller, request, response, unary);
  }
  const Milliseconds patience = std::min(Milliseconds(request.wait_ms()), unary.patience);
  const auto reply = [&, done = unary.done](const JobHandle& job,
                                            const Result<CheckInAnswer>& answer) {
    if (answer.ok()) Write(*answer, request, job.get(), response);
    done(answer.status());
  };
  if (takes_any) {
    return CheckInAtAnyJob(call.admission().host().jobs(), *caller,
                           {request.declined_jobs().begin(), request.declined_jobs().end()},
                           patience, unary.abandoned, reply);
  }
  call.api().clients.CheckIn(*caller, patience, unary.abandoned,
                             std::bind_front(reply, call.job()));
}

void Handle(Call& call, const v1::WatchRequest& request, v1::WatchResponse& response,
            const Unary& unary) {
  const Result<Caller> caller = call.CallerOf(request);
  if (!caller.ok()) return unary.done(caller.status());
  call.api().clients.Watch(
      *caller, request.at_once() ? Milliseconds(0) : unary.patience, unary.abandoned,
      [&, done = unary.done](const Result<TaskState>& state) {
        if (state.ok()) {
          response.set_cancelled(state->cancelled);
          response.set_time_left_ms(static_cast<uint64_t>(state->time_left.count()));
        }
        done(state.status());
      });
}

void Handle(Call& call, const v1::ReleaseRequest& request, v1::ReleaseResponse& /*response*/,
            const Unary& unary) {
  const Result<Caller> caller = call.CallerOf(request);
  unary.done(caller.ok() ? call.api().clients.Release(*caller, request.reason()) : caller.status());
}

void Handle(Call& call, const v1::SecureRequest& request, v1::SecureResponse& response,
            const Unary& unary) {
  const Result<Caller> caller = call.CallerOf(request);
  if (!caller.ok()) return unary.done(caller.status());
  if (request.step() >= static_cast<uint32_t>(SecureStep::DONE))
    return unary.done(InvalidArgument("there is no step {}", request.step()));
  Report report{request.examples()};
  for (const std::string& name : request.offered_report().metrics()) report.metrics[name] = 0;
  call.api().clients.Secure(
      *caller,
      {.from = {.update_id = request.update_id(), .report = std::move(report)},
       .attempt = request.attempt(),
       .step = static_cast<SecureStep>(request.step()),
       .answer = request.answer(),
       .offers_report = request.has_offered_report(),
       .has_other_jobs =
           request.takes_any_job() && RunsAnotherJob(call.admission().host().jobs(), call.job())},
      unary.patience, unary.abandoned,
      [&, done = unary.done](const Result<SecureExchange::Response>& answer) {
        if (answer.ok()) Write(*answer, call, response);
        done(answer.status());
      });
}

void Handle(Call& call, const v1::HostRequest& request, v1::HostResponse& response,
            const Unary& unary) {
  AdminDesk* desk = call.admission().desk();
  if (const Status admitted = call.admitted(); !admitted.ok()) return unary.done(admitted);
  if (desk == nullptr) return unary.done(FailedPrecondition("this is a relay; ask its root"));
  desk->Handle(call.AsAdmin(), request, [&, done = unary.done](Result<v1::HostResponse> answer) {
    if (answer.ok()) response.Swap(&*answer);
    done(answer.status());
  });
}

DownloadRequest FromProto(const v1::DownloadRequest& request) {
  return {{request.frozen_tensors().begin(), request.frozen_tensors().end()},
          request.resume_stream_id(),
          request.resume_chunks(),
          request.held_frozen_chunks(),
          request.held_drift(),
          request.has_published() ? std::optional(FromProto(request.published())) : std::nullopt};
}

UploadRequest FromProto(const v1::UploadHeader& header) {
  return {header.manifest_id(),
          header.update_id(),
          {header.examples(), {header.metrics().begin(), header.metrics().end()}},
          header.clip_vote(),
          {header.masked_tallies().begin(), header.masked_tallies().end()},
          header.sent_share()};
}

v1::DownloadHeader HeaderOf(const Download& download, uint64_t held_manifest_id) {
  v1::DownloadHeader header;
  header.set_version(download.edition);
  header.set_cancelled(download.cancelled);
  if (const Terms* terms = download.terms.get()) {
    header.set_manifest_id(terms->manifest_id);
    if (terms->manifest_id != held_manifest_id) header.set_manifest(terms->manifest_bytes);
  }
  header.set_stream_id(download.plan.id);
  header.set_unchanged(download.plan.unchanged);
  header.set_patches(download.plan.patches);
  header.set_drift(download.drift);
  header.set_is_too_far_off(download.is_too_far_off);
  header.set_first_frozen_chunk(download.plan.first_frozen_chunk);
  header.set_skipped_chunks(download.skipped_chunks);
  header.set_total_bytes(download.total_bytes);
  header.set_skipped_bytes(download.total_bytes - download.plan.frames.bytes_left());
  return header;
}

}  // namespace fedpress
