#include "client/secure_delivery.h"

#include <algorithm>
#include <utility>

#include "client/private_update.h"
#include "compression/chunking.h"
#include "core/errors.h"
#include "privacy/ring.h"

namespace fedpress::internal {

SecureDelivery::SecureDelivery(const ClientOptions& options, v1::Task task, v1::UploadHeader header,
                               const Manifest& manifest, std::vector<TensorView> values)
    : options_(options),
      task_(std::move(task)),
      header_(std::move(header)),
      values_(std::move(values)) {
  size_t tensor = 0;
  for (uint32_t position = 0; position < manifest.size(); ++position) {
    if (!manifest[position].IsUploaded()) continue;
    for (uint32_t index = 0; index < ChunkCount(values_[tensor].type); ++index)
      chunks_.push_back({position, tensor, index});
    ++tensor;
  }
}

Result<v1::Receipt> SecureDelivery::Continue(Connection& connection, const Uploader& upload,
                                             const std::stop_token& stop) {
  const auto frames = [this](uint64_t first_chunk, const RecordSeries::FrameSink& sink) {
    return series_.ForEachFrame(
        first_chunk, [this](size_t chunk) { return Record(chunk, /*only_for_size=*/false); }, sink);
  };
  while (true) {
    if (!protocol_) RETURN_IF_ERROR(BeginAttempt());
    if (upload_) RETURN_IF_ERROR(upload(*upload_, frames).status());
    upload_.reset();
    ASSIGN_OR_RETURN(const v1::SecureResponse response, connection.Secure(request_, stop));
    if (response.has_receipt()) return response.receipt();
    if (response.has_again()) protocol_.reset();
    if (response.has_prompt()) RETURN_IF_ERROR(Answer(response.prompt()));
  }
}

Status SecureDelivery::BeginAttempt() {
  SecureClient::Settings settings{.occasion = {task_.job_id(), task_.privacy().version()},
                                  .min_cohort = options_.min_cohort};
  if (!options_.insecure) {
    settings.certificates = options_.certificate;
    settings.key = options_.key;
    settings.peer_authorities = options_.peer_ca.empty() ? options_.ca : options_.peer_ca;
  }
  request_.Clear();
  request_.set_token(header_.token());
  request_.set_update_id(header_.update_id());
  request_.set_examples(header_.examples());
  ASSIGN_OR_RETURN(*request_.mutable_answer(), protocol_.emplace(settings).Advertise());
  return {};
}

Status SecureDelivery::Answer(const v1::SecureResponse::Prompt& prompt) {
  ASSIGN_OR_RETURN(*request_.mutable_answer(),
                   protocol_->Answer(AsBytes(prompt.prompt()), values_));
  request_.set_attempt(protocol_->grid().accord.attempt());
  request_.set_step(static_cast<uint32_t>(protocol_->step()));
  return protocol_->step() == SecureStep::UPDATE ? PrepareUpload(prompt.upload_token()) : Status();
}

Status SecureDelivery::PrepareUpload(const std::string& token) {
  const v1::Privacy& privacy = task_.privacy();
  const Grid& grid = protocol_->grid();
  const uint64_t weight = std::max<uint64_t>(
      1, std::min(static_cast<uint64_t>(header_.examples()), grid.accord.weight_cap()));
  RETURN_IF_ERROR(Within(grid.Check(weight), "the client has left the secure round"));
  const bool must_clip = privacy.clip_norm() > 0 && !AddsNoise(privacy);
  const double clipped = rounded_
                             .emplace(values_, grid, weight,
                                      must_clip ? std::optional(privacy.clip_norm()) : std::nullopt)
                             .clipped_share();
  if (clipped >= 1e-3 && options_.log) {
    options_.log(
        LogLevel::kWarning,
        fmt::format(
            "{:.3g}% of the update's values lie beyond the secure round's grid, and were clipped",
            100 * clipped));
  }

  series_ = {};
  for (size_t chunk = 0; chunk < chunks_.size(); ++chunk)
    series_.Add(Record(chunk, /*only_for_size=*/true).size());
  std::vector<uint32_t> tallies =
      Tallies{privacy.withholds_report() ? 0 : clipped, header_.clip_vote()}.ToCodes();
  protocol_->masks().AddTo(Masks::kTallyChunk, tallies);
  upload_ = header_;
  upload_->set_token(token);
  upload_->set_total_bytes(series_.bytes());
  upload_->clear_clip_vote();
  upload_->mutable_masked_tallies()->Assign(tallies.begin(), tallies.end());
  return {};
}

ByteView SecureDelivery::Record(size_t chunk, bool only_for_size) const {
  const auto [position, tensor, index] = chunks_[chunk];
  const int bits = protocol_->grid().accord.ring_bits();
  thread_local std::vector<uint32_t> codes;
  thread_local std::vector<std::byte> packed;
  codes.resize(ChunkAt(values_[tensor].type, index).count);
  packed.resize(RingBytes(codes.size(), bits));
  if (!only_for_size) {
    rounded_->Codes(tensor, index, codes);
    protocol_->masks().AddTo(chunk, codes);
    PackRing(codes, bits, packed);
  }
  return SerializeRecord({position, index, kMaskedCodecId, packed});
}

}  // namespace fedpress::internal
