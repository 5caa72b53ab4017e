#include "client/session/secure_delivery.h"

#include <algorithm>
#include <utility>

#include "client/session/open_task.h"
#include "client/session/private_update.h"
#include "client/transport/connection_options.h"
#include "compression/chunking.h"
#include "core/errors.h"
#include "core/report.h"
#include "privacy/exact_sums.h"
#include "privacy/ring.h"

namespace fedpress::internal {
namespace {

v1::Privacy TermsOfSum(const v1::Task& task) {
  if (IsTraining(task)) return task.privacy();
  v1::Privacy terms;
  terms.set_fewest_in_sum(task.summed_reports().fewest_in_sum());
  terms.set_version(task.summed_reports().version());
  return terms;
}

}  // namespace

SecureDelivery::SecureDelivery(const ClientOptions& options, RoundLimit& round_limit,
                               const v1::Task& task, v1::UploadHeader header,
                               const Manifest& manifest, std::vector<TensorView> values)
    : options_(options),
      round_limit_(round_limit),
      job_id_(task.job_id()),
      privacy_(TermsOfSum(task)),
      min_cohort_(IsTraining(task) || options.require_summed_reports ? options.min_cohort : 0),
      header_(std::move(header)),
      report_(task, header_),
      sum_words_(SumWords(manifest, values)),
      values_(std::move(values)),
      terms_(BoundTerms(privacy_, manifest)) {
  size_t tensor = 0;
  for (uint32_t position = 0; position < manifest.size(); ++position) {
    if (!manifest[position].IsUploaded()) continue;
    for (uint32_t index = 0; index < ChunkCount(values_[tensor].type); ++index)
      chunks_.push_back({position, tensor, index});
    if (manifest[position].role == Role::kSum && sum_words_.ok()) {
      zeros_.resize(kMostSecureSumValues * sizeof(int64_t));
      values_[tensor].bytes = ByteView(zeros_).first(values_[tensor].bytes.size());
    }
    ++tensor;
  }
}

Result<v1::Receipt> SecureDelivery::Continue(Transport& transport, const Uploader& upload,
                                             const std::stop_token& stop) {
  const auto frames = [this](uint64_t first_chunk, const RecordSeries::FrameSink& sink) {
    return series_.ForEachFrame(
        first_chunk, [this](size_t chunk) { return Record(chunk, /*only_for_size=*/false); }, sink);
  };
  while (true) {
    if (!protocol_ && privacy_.noise_is_distributed()) {
      ASSIGN_OR_RETURN(const bool is_at_limit, round_limit_.IsReached());
      if (is_at_limit) return GiveUp(round_limit_.Refusal().message());
    }
    if (!protocol_) RETURN_IF_ERROR(BeginAttempt(transport, stop));
    if (upload_) RETURN_IF_ERROR(upload(*upload_, frames).status());
    upload_.reset();
    const Result<v1::SecureResponse> sent = transport.Secure(request_, stop);
    // Round keys must come with the certificate in use, and that may just have been renewed.
    if (sent.status().code() == StatusCode::kInvalidArgument &&
        protocol_->step() == SecureStep::KEYS && transport.enrolled_identity() != identity_) {
      protocol_.reset();
      continue;
    }
    RETURN_IF_ERROR(sent.status());
    const v1::SecureResponse& response = *sent;
    if (response.has_receipt()) return response.receipt();
    if (response.has_again()) {
      if (protocol_->has_other_terms())
        return GiveUp("the secure round has failed, and its clients were given different terms");
      protocol_.reset();
    }
    if (!response.has_prompt()) continue;
    if (const Status answered = Answer(response.prompt()); !answered.ok()) {
      if (protocol_->has_other_terms()) return GiveUp(answered.message());
      return answered;
    }
  }
}

// Clients can have different terms under an honest server too, if it has restarted with other
// settings. None can tell whose terms are the newer, so each asks for a new task. Otherwise every
// further attempt might fail in the same way.
v1::Receipt SecureDelivery::GiveUp(const std::string& reason) const {
  Warn(reason);
  v1::Receipt receipt;
  receipt.set_outcome(v1::Receipt::OUTDATED);
  receipt.set_reason(reason);
  return receipt;
}

Status SecureDelivery::BeginAttempt(Transport& transport, const std::stop_token& stop) {
  SecureClient::Settings settings{.occasion = {job_id_, privacy_.version()},
                                  .min_cohort = min_cohort_,
                                  .fewest_in_sum = privacy_.fewest_in_sum(),
                                  .withholds_sizes = privacy_.noise_is_distributed(),
                                  .terms = terms_};
  if (!options_.insecure) {
    if (Enrols(options_)) RETURN_IF_ERROR(transport.Ping(stop));  // Which renews, if that is due.
    identity_ = transport.enrolled_identity();
    settings.certificates = identity_ ? identity_->certificate : options_.certificate;
    settings.sign = identity_ ? SignerOf(options_, *identity_) : SignerOf(options_);
    settings.peer_authorities = options_.peer_ca.empty() ? options_.ca : options_.peer_ca;
  }
  request_.Clear();
  request_.set_token(header_.token());
  request_.set_update_id(header_.update_id());
  request_.set_examples(header_.examples());
  request_.set_takes_any_job(options_.job == kAnyJob);
  report_.Offer(request_);
  Result<std::string> keys = protocol_.emplace(std::move(settings)).Advertise();
  if (!keys.ok()) protocol_.reset();  // A keystore may be locked only for now.
  ASSIGN_OR_RETURN(*request_.mutable_answer(), std::move(keys));
  return {};
}

Status SecureDelivery::Answer(const v1::SecureResponse::Prompt& prompt) {
  ASSIGN_OR_RETURN(*request_.mutable_answer(),
                   protocol_->Answer(AsBytes(prompt.prompt()), values_));
  request_.set_attempt(protocol_->grid().accord.attempt());
  request_.set_step(static_cast<uint32_t>(protocol_->step()));
  if (protocol_->step() == SecureStep::SHARES) WarnOfUnboundNeighbours();
  return protocol_->step() == SecureStep::UPDATE ? PrepareUpload(prompt.upload_token()) : Status();
}

Status SecureDelivery::PrepareUpload(const std::string& token) {
  const Grid& grid = protocol_->grid();
  // Distributed noise is sized for codes of weight 1, whatever the server says of weights.
  const uint64_t cap = privacy_.noise_is_distributed() ? 1 : grid.accord.weight_cap();
  const uint64_t weight =
      std::max<uint64_t>(1, std::min(static_cast<uint64_t>(header_.examples()), cap));
  RETURN_IF_ERROR(Within(grid.Check(weight), "the client has left the secure round"));
  if (privacy_.noise_is_distributed())
    RETURN_IF_ERROR(Within(DrawNoiseShare(), "the client has left the secure round"));
  const bool must_clip = privacy_.clip_norm() > 0 && !AddsNoise(privacy_);
  rounded_.emplace(values_, grid, weight,
                   must_clip ? std::optional(privacy_.clip_norm()) : std::nullopt);
  WarnOfClipping();

  series_ = {};
  for (size_t chunk = 0; chunk < chunks_.size(); ++chunk)
    series_.Add(Record(chunk, /*only_for_size=*/true).size());
  ASSIGN_OR_RETURN(const std::vector<uint32_t> tallies, MaskedTallies());
  upload_ = header_;
  upload_->set_token(token);
  upload_->set_total_bytes(series_.bytes());
  upload_->clear_clip_vote();
  upload_->mutable_masked_tallies()->Assign(tallies.begin(), tallies.end());
  return {};
}

// With the same noise in two attempts, the difference of their sums would show whoever is in only
// one of them. So each has its own, and counts as a round, since the server may unmask it.
Status SecureDelivery::DrawNoiseShare() {
  if (protocol_->unbound_neighbours() > 0)
    return FailedPrecondition("a neighbour's SDK is too old to add its share of the noise");
  ASSIGN_OR_RETURN(noise_share_,
                   NoiseShare::Draw(NoiseOf(privacy_), protocol_->grid(), values_.size()));
  return round_limit_.CountUpdate();
}

Result<std::vector<uint32_t>> SecureDelivery::MaskedTallies() const {
  const double clipped =
      privacy_.withholds_report() || InsistsOnNoise(options_) ? 0 : rounded_->clipped_share();
  std::vector<uint32_t> tallies = Tallies{clipped, header_.clip_vote()}.ToCodes();
  if (noise_share_) noise_share_->AddToVote(tallies);
  RETURN_IF_ERROR(sum_words_.status());
  tallies.insert(tallies.end(), sum_words_->begin(), sum_words_->end());
  if (!SendsExactSums(privacy_)) std::fill(tallies.begin() + Tallies::kCodes, tallies.end(), 0);
  if (const schema::ReportLayoutT* layout = protocol_->reports()) {
    const std::vector<uint32_t> words = report_.Words(*layout);
    tallies.insert(tallies.end(), words.begin(), words.end());
  }
  protocol_->masks().AddTo(Masks::kTallyChunk, tallies);
  return tallies;
}

void SecureDelivery::Warn(const std::string& warning) const {
  if (options_.log) options_.log(LogLevel::kWarning, warning);
}

void SecureDelivery::WarnOfUnboundNeighbours() const {
  const size_t unbound = protocol_->unbound_neighbours();
  if (unbound == 0 || !(options_.require_secure_aggregation || options_.min_cohort > 0)) return;
  Warn(fmt::format(
      "an older SDK runs on {} of the client's neighbours in the secure round. They cannot confirm "
      "its terms, so a dishonest server could leave the update fewer others to hide among",
      unbound));
}

void SecureDelivery::WarnOfClipping() const {
  // Noise that the client has added is most of the norm, so the loss is measured against the norm
  // that the update can have had without it.
  const double norm =
      AddsNoise(privacy_) ? std::min(rounded_->norm(), privacy_.clip_norm()) : rounded_->norm();
  const double lost =
      rounded_->clipped_norm() > 0 ? std::min(1.0, rounded_->clipped_norm() / norm) : 0;
  if (lost < 0.01 && rounded_->clipped_share() < 1e-3) return;
  Warn(fmt::format(
      "{:.3g}% of the update's values lie beyond the secure round's grid, and were clipped; what "
      "was cut has {:.3g}% of its norm",
      100 * rounded_->clipped_share(), 100 * lost));
}

ByteView SecureDelivery::Record(size_t chunk, bool only_for_size) const {
  const auto [position, tensor, index] = chunks_[chunk];
  const int bits = protocol_->grid().accord.ring_bits();
  thread_local std::vector<uint32_t> codes;
  thread_local std::vector<std::byte> packed;
  codes.resize(ChunkAt(values_[tensor].type, index).count);
  packed.resize(kernels::PackedBytes(codes.size(), bits));
  if (!only_for_size) {
    rounded_->Codes(tensor, index, codes);
    if (noise_share_) noise_share_->AddTo(tensor, chunk, codes);
    protocol_->masks().AddTo(chunk, codes);
    PackRing(codes, bits, packed);
  }
  return SerializeRecord({position, index, kMaskedCodecId, packed});
}

}  // namespace fedpress::internal
