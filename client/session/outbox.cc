#include "client/session/outbox.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "client/session/open_task.h"
#include "client/session/private_report.h"
#include "client/session/private_update.h"
#include "client/session/upload_specs.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/numeric.h"

namespace fedpress::internal {
namespace {

// Whether the app trains this tensor from the model plus its residual.
//
// At a low rate a change waits several rounds for its turn. An app that started from the model
// alone would make the same change again in each of them, and the sum would overshoot, further
// every time. From its residual on, it adds only what is still missing. Released codecs keep the
// released rule, since apps may count on getting the very model.
bool StartsFromResidual(const v1::Task& task, const ManifestEntry& entry) {
  return IsTraining(task) && IsLowRank(*entry.upload);
}

double SquaredNorm(DType dtype, ByteView values) {
  thread_local Buffer memory;
  const std::span<double> wide = memory.ResetAs<double>(values.size() / SizeOf(dtype));
  Convert(dtype, values, DType::kF64, memory.bytes());
  return std::inner_product(wide.begin(), wide.end(), wide.begin(), 0.0);
}

}  // namespace

// The server can clip a task that has diverged, or roll it back. But most of that task would stay
// in the residual, and every later one would start from there.
void Outbox::DropRunawayResiduals(const v1::Task& task) {
  constexpr double kMostTimesTheModel = 10;
  double owed = 0;
  double held = 0;
  for (uint32_t position = 0; position < model_.manifest().size(); ++position) {
    const ManifestEntry& entry = model_.manifest()[position];
    const HeadStart head_start = HeadStartOf(task, entry);
    const TensorType type = entry.MasterType();
    for (uint32_t index = 0; head_start && index < ChunkCount(type); ++index) {
      owed += SquaredNorm(type.dtype(), head_start(index));
      const Result<ByteView> values = model_.tensor(position).ValuesOf(index);
      if (values.ok()) held += SquaredNorm(type.dtype(), *values);
    }
  }
  if (held > 0 && owed > kMostTimesTheModel * kMostTimesTheModel * held)
    DropHeadStarts(task, "it is over ten times as large as the model");
}

// This loses nothing for good: training makes again whatever the model still lacks.
void Outbox::DropHeadStarts(const v1::Task& task, std::string_view why) {
  const Manifest& manifest = model_.manifest();
  if (std::ranges::none_of(manifest, [&](const ManifestEntry& entry) {
        return StartsFromResidual(task, entry) && residuals_.Has(entry.name);
      }))
    return;
  if (options_.log)
    options_.log(LogLevel::kWarning, fmt::format("dropped the residual, since {}", why));
  residuals_.Replace(manifest, v1::UploadHeader(residuals_.last_update()),
                     [](uint32_t /*position*/, TensorUpdate& residual) { residual = {}; });
}

HeadStart Outbox::HeadStartOf(const v1::Task& task, const ManifestEntry& entry) {
  return StartsFromResidual(task, entry) ? residuals_.Open(entry) : nullptr;
}

bool Outbox::RestoreUpdate(const v1::Task& task) {
  v1::UploadHeader header;
  const bool loaded =
      values_.Restore(header, IsTraining(task), /*in_memory=*/IsSecure(task.privacy()),
                      [&] { return IsTraining(task) ? Encode(task, {}) : Status(); });
  if (!loaded) return residuals_.last_update().token() != task.token();
  if (header.update_id() == residuals_.last_update().update_id() || header.token() != task.token())
    return false;
  if (WithholdsReport(task, options_)) {  // The earlier run may have been less strict.
    header.clear_examples();
    header.clear_metrics();
  }
  Hold(task, std::move(header));
  may_have_arrived_ = true;
  return true;
}

// A secure update uses no codec: SecureDelivery rounds and masks it anew in each attempt.
Status Outbox::Encode(const v1::Task& task, const std::stop_token& stop) {
  if (IsSecure(task.privacy())) return {};
  return encoder_.Encode(UploadSpecs(task, model_.manifest(), options_.registry), task.seed(),
                         stop);
}

void Outbox::Hold(const v1::Task& task, v1::UploadHeader header) {
  if (IsSecure(task.privacy())) {
    secure_.emplace(options_, round_limit_, task, header, model_.manifest(), values_.Views());
  } else if (SumsReport(task)) {
    secure_.emplace(options_, round_limit_, task, header, Manifest(), std::vector<TensorView>());
  }
  header_ = std::move(header);
  is_training_ = IsTraining(task);
}

Status Outbox::Put(const v1::Task& task, const std::string& capabilities, const Model& weights,
                   const Report& report, const std::stop_token& stop) {
  const v1::Privacy& privacy = task.privacy();
  if (IsSecure(privacy) && report.examples == 0 && !privacy.withholds_report()) {
    return InvalidArgument(
        "an update without examples would hide nobody in a secure round; give the task back");
  }
  v1::UploadHeader header;
  encoder_.Clear();
  if (IsTraining(task)) {
    // A residual of noisy updates is private already, and must not be clipped with the next.
    const bool is_private = IsSecure(privacy) || AddsNoise(privacy);
    RETURN_IF_ERROR(values_.Gather(
        weights,
        {.only_changes = is_private,
         .keeps_sums = SendsExactSums(privacy),
         .adds_residuals = !AddsNoise(privacy),
         .started_from_residual = std::bind_front(StartsFromResidual, std::cref(task)),
         .in_memory = is_private || privacy.votes()},
        stop));
    if (IsSecure(privacy)) RETURN_IF_ERROR(SumWords(model_.manifest(), values_.Views()).status());
    header.set_clip_vote(ApplyNoise(privacy, values_));
    if (AddsNoise(privacy)) values_.AddResiduals();
    RETURN_IF_ERROR(Encode(task, stop));
    // Every later attempt sends these same values. Only distributed noise is drawn for each, so
    // SecureDelivery counts those.
    if (!privacy.noise_is_distributed()) RETURN_IF_ERROR(round_limit_.CountUpdate());
  }
  header.set_token(task.token());
  header.set_capabilities(CapabilitiesFor(task, capabilities));
  if (!task.has_privacy()) header.set_sent_share(static_cast<float>(encoder_.sent_share()));
  header.set_update_id(RandomId());
  header.set_manifest_id(model_.manifest_id());
  header.set_total_bytes(encoder_.bytes());
  if (!WithholdsReport(task, options_)) {
    header.set_examples(report.examples);
    header.mutable_metrics()->insert(report.metrics.begin(), report.metrics.end());
  }
  values_.Save(header);
  Hold(task, std::move(header));
  return {};
}

Result<v1::Receipt> Outbox::Send(Transport& transport, Headway& headway,
                                 const std::stop_token& stop) {
  const auto upload = [&](const v1::UploadHeader& header, const auto& for_each_frame) {
    const auto frames = [&](uint64_t first_chunk, const Transport::FrameWriter& write) {
      headway.NoteUploadFrom(first_chunk);
      return for_each_frame(first_chunk, [&](ByteView frame, uint64_t offset) {
        if (offset + frame.size() == header.total_bytes()) may_have_arrived_ = true;
        if (!write(frame)) return false;
        if (options_.progress)
          options_.progress({Direction::kUpload, offset + frame.size(), header.total_bytes()});
        return true;
      });
    };
    if (header.total_bytes() == 0) may_have_arrived_ = true;  // The header is all of it.
    return transport.Upload(header, frames, stop);
  };
  if (secure_) return secure_->Continue(transport, upload, stop);
  return upload(header_.value(), std::bind_front(&UpdateEncoder::ForEachFrame, &encoder_));
}

// Rounding is unbiased, so only what was clipped is carried over to the next update.
void Outbox::CommitSecureUpdate() {
  const std::optional<RoundedUpdate>& sent = secure_.value().rounded();
  const bool has_excess = sent && sent->clipped_share() > 0;
  if (has_excess) {
    values_.Rewrite([&](size_t tensor, const TensorView& /*values*/, uint32_t index) {
      return sent->Excess(tensor, index);
    });
  }
  const Manifest& manifest = model_.manifest();
  residuals_.Replace(manifest, header_.value(), [&](uint32_t position, TensorUpdate& residual) {
    const bool owes = has_excess && manifest[position].role == Role::kTrainable;
    residual.values = owes ? std::exchange(values_[manifest[position]].values, {}) : StoredTensor();
  });
}

void Outbox::Finish(bool accepted) {
  if (accepted && is_training_) secure_ ? CommitSecureUpdate() : encoder_.Commit(header_.value());
  header_.reset();
  secure_.reset();
  may_have_arrived_ = false;
  encoder_.Clear();
  values_.Drop();
}

// The transport's read-ahead has its share of 16 MiB, as in UpdateEncoder.
void Outbox::MakeRoomForDownload(uint64_t bytes) {
  if (!has_update() && bytes > (12 << 20) + model_.SavedBytes() / 2) values_.FreeSpareMemory();
}

}  // namespace fedpress::internal
