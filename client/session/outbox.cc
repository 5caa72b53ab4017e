#include "client/session/outbox.h"

#include "client/session/open_task.h"
#include "client/session/private_update.h"
#include "client/session/upload_specs.h"
#include "core/errors.h"
#include "core/hash.h"

namespace fedpress::internal {
namespace {

constexpr const char* kUpdateFile = "update";
constexpr const char* kResidualFile = "residual";

bool WithholdsReport(const v1::Task& task, const ClientOptions& options) {
  return IsTraining(task) &&
         (task.privacy().withholds_report() || options.min_noise_multiplier > 0);
}

}  // namespace

// The residual's file names the last update that went into it. So a crash between saving it and
// dropping that update does not count the update twice.
void Outbox::LoadResiduals() {
  ForgetResiduals();
  folder_.Load(kResidualFile, [this](StateReader& reader) {
    last_accepted_id_ = reader.Number();
    return encoder_.RestoreResiduals(reader);
  });
  // The owners are saved at once, since the next task may replace the manifest that names them.
  if (encoder_.AssignStateOwners(model_.manifest())) SaveResiduals(last_accepted_id_);
}

void Outbox::SaveResiduals(uint64_t update_id) const {
  folder_.Save(kResidualFile, [&](StateWriter& writer) {
    writer.Number(update_id);
    encoder_.SaveResiduals(writer);
  });
}

bool Outbox::RestoreUpdate(const v1::Task& task) {
  v1::UploadHeader header;
  const bool loaded = folder_.Load(kUpdateFile, [&](StateReader& reader) -> Status {
    if (!header.ParseFromString(reader.Text())) return DataLoss("it holds no update");
    encoder_.Clear();
    if (!IsTraining(task)) return {};
    RETURN_IF_ERROR(encoder_.RestoreValues(model_.manifest(), reader));
    return Encode(task, {});
  });
  if (!loaded) return true;
  if (header.update_id() == last_accepted_id_ || header.token() != task.token()) return false;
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
  return encoder_.Encode(model_, UploadSpecs(task, model_.manifest(), options_.registry),
                         task.seed(), stop);
}

void Outbox::Hold(const v1::Task& task, v1::UploadHeader header) {
  if (IsSecure(task.privacy()))
    secure_.emplace(options_, task, header, model_.manifest(), encoder_.Values(model_.manifest()));
  header_ = std::move(header);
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
    RETURN_IF_ERROR(encoder_.Gather(model_, weights,
                                    {.only_changes = IsSecure(privacy) || AddsNoise(privacy),
                                     .adds_residuals = !AddsNoise(privacy)},
                                    stop));
    header.set_clip_vote(ApplyNoise(privacy, model_.manifest(), encoder_));
    if (AddsNoise(privacy)) encoder_.AddResiduals(model_.manifest());
    RETURN_IF_ERROR(Encode(task, stop));
    // Noise is drawn only above. Every later attempt, a secure one too, sends these same values.
    RETURN_IF_ERROR(round_limit_.CountUpdate());
  }
  header.set_token(task.token());
  header.set_capabilities(capabilities);
  header.set_update_id(RandomId());
  header.set_manifest_id(model_.manifest_id());
  header.set_total_bytes(encoder_.bytes());
  if (!WithholdsReport(task, options_)) {
    header.set_examples(report.examples);
    header.mutable_metrics()->insert(report.metrics.begin(), report.metrics.end());
  }
  folder_.Save(kUpdateFile, [&](StateWriter& writer) {
    writer.Text(header.SerializeAsString());
    if (IsTraining(task)) encoder_.SaveValues(model_.manifest(), writer);
  });
  Hold(task, std::move(header));
  return {};
}

Result<v1::Receipt> Outbox::Send(Transport& transport, const std::stop_token& stop) {
  const auto upload = [&](const v1::UploadHeader& header, const auto& for_each_frame) {
    const auto frames = [&](uint64_t first_chunk, const Transport::FrameWriter& write) {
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

void Outbox::CommitResiduals() {
  if (!secure_) {
    if (!encoder_.Commit().ok()) ForgetResiduals();  // Only a faulty plug-in fails here.
    return;
  }
  // Rounding is unbiased, so only what was clipped is carried over to the next update.
  const std::optional<RoundedUpdate>& sent = secure_->rounded();
  const bool has_excess = sent && sent->clipped_share() > 0;
  if (has_excess)
    encoder_.Rewrite(model_.manifest(),
                     [&](size_t tensor, const TensorView& /*values*/, uint32_t index) {
                       return sent->Excess(tensor, index);
                     });
  encoder_.CommitAsResiduals(model_.manifest(), has_excess);
}

void Outbox::Finish(bool accepted) {
  if (accepted) {
    CommitResiduals();
    SaveResiduals(header_.value().update_id());
  }
  header_.reset();
  secure_.reset();
  may_have_arrived_ = false;
  folder_.Drop(kUpdateFile);
}

}  // namespace fedpress::internal
