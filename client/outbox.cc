#include "client/outbox.h"

#include "client/open_task.h"
#include "core/errors.h"
#include "core/hash.h"

namespace fedpress::internal {
namespace {

constexpr const char* kUpdateFile = "update";
constexpr const char* kResidualFile = "residual";

}  // namespace

// The residual's file names the last update that went into it. So a crash between saving it and
// dropping that update does not count the update twice.
Outbox::Outbox(const StateFolder& folder, const HeldModel& model) : folder_(folder), model_(model) {
  folder_.Load(kResidualFile, [this](StateReader& reader) {
    last_accepted_id_ = reader.Number();
    return encoder_.RestoreResiduals(reader);
  });
}

bool Outbox::RestoreUpdate(const v1::Task& task) {
  v1::UploadHeader header;
  const bool loaded = folder_.Load(kUpdateFile, [&](StateReader& reader) -> Status {
    if (!header.ParseFromString(reader.Text())) return DataLoss("it holds no update");
    encoder_.Clear();
    if (!IsTraining(task)) return {};
    RETURN_IF_ERROR(encoder_.RestoreValues(model_.manifest(), reader));
    return encoder_.Encode(model_.manifest(), task.seed(), {});
  });
  if (!loaded) return true;
  if (header.update_id() == last_accepted_id_ || header.token() != task.token()) return false;
  header_ = std::move(header);
  return true;
}

Status Outbox::Put(const v1::Task& task, const std::string& capabilities, const Model& weights,
                   const Report& report, const std::stop_token& stop) {
  encoder_.Clear();
  if (IsTraining(task)) {
    RETURN_IF_ERROR(encoder_.Gather(model_, weights, stop));
    RETURN_IF_ERROR(encoder_.Encode(model_.manifest(), task.seed(), stop));
  }
  v1::UploadHeader& header = header_.emplace();
  header.set_token(task.token());
  header.set_capabilities(capabilities);
  header.set_update_id(RandomId());
  header.set_manifest_id(model_.manifest_id());
  header.set_total_bytes(encoder_.bytes());
  header.set_examples(report.examples);
  header.mutable_metrics()->insert(report.metrics.begin(), report.metrics.end());
  folder_.Save(kUpdateFile, [&](StateWriter& writer) {
    writer.Text(header.SerializeAsString());
    if (IsTraining(task)) encoder_.SaveValues(model_.manifest(), writer);
  });
  return {};
}

Result<v1::Receipt> Outbox::Send(Connection& connection,
                                 const std::function<void(const Progress&)>& progress,
                                 const std::stop_token& stop) const {
  const auto frames = [&](uint64_t first_chunk, const Connection::FrameWriter& write) {
    return encoder_.ForEachFrame(first_chunk, [&](ByteView frame, uint64_t offset) {
      if (!write(frame)) return false;
      if (progress) progress({Direction::kUpload, offset + frame.size(), encoder_.bytes()});
      return true;
    });
  };
  return connection.Upload(header_.value(), frames, stop);
}

void Outbox::Settle(bool accepted) {
  if (accepted) {
    if (!encoder_.Commit().ok()) ForgetResiduals();  // The price of a faulty plug-in.
    folder_.Save(kResidualFile, [this](StateWriter& writer) {
      writer.Number(header_.value().update_id());
      encoder_.SaveResiduals(writer);
    });
  }
  header_.reset();
  folder_.Drop(kUpdateFile);
}

}  // namespace fedpress::internal
