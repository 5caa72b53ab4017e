#ifndef FEDPRESS_CLIENT_SESSION_OUTBOX_H_
#define FEDPRESS_CLIENT_SESSION_OUTBOX_H_

#include <optional>
#include <stop_token>
#include <string_view>

#include "client/session/headway.h"
#include "client/session/round_limit.h"
#include "client/session/secure_delivery.h"
#include "client/session/state_folder.h"
#include "client/session/update_encoder.h"
#include "client/transport/transport.h"

namespace fedpress::internal {

// Holds the open task's update until the server has accepted or refused it, and the residuals,
// which change only if it is accepted. It keeps both in the state folder.
class Outbox {
 public:
  // All arguments must outlive this.
  Outbox(const ClientOptions& options, const StateFolder& folder, const HeldModel& model,
         RoundLimit& round_limit)
      : options_(options),
        model_(model),
        round_limit_(round_limit),
        residuals_(folder, options.registry),
        values_(folder, model, residuals_),
        encoder_(model, values_, residuals_) {}

  // Must come before the first update, and before the model gets another manifest.
  void LoadResiduals() { residuals_.Load(model_.manifest()); }

  // Loads the update to `task` that an earlier run left. False if that run had delivered it.
  bool RestoreUpdate(const v1::Task& task);

  // What the app is to get on top of the model's tensor, in this task.
  HeadStart HeadStartOf(const v1::Task& task, const ManifestEntry& entry);

  // Call the first before the app gets the model. The second is for when training has failed, and
  // may have for starting from the residual.
  void DropRunawayResiduals(const v1::Task& task);
  void DropHeadStarts(const v1::Task& task, std::string_view why);

  bool has_update() const { return header_.has_value(); }
  uint64_t update_bytes() const { return header_ ? header_->total_bytes() : 0; }

  // Whether the server may have all of the update. Until then, it cannot count it.
  bool may_have_arrived() const { return may_have_arrived_; }

  // Encodes `weights`, which have passed CheckFitsJob, as the update to `task`, and counts it
  // towards max_rounds. Fails with kDataLoss if the held model or the update cannot be read.
  Status Put(const v1::Task& task, const std::string& capabilities, const Model& weights,
             const Report& report, const std::stop_token& stop);

  // One attempt at delivery.
  Result<v1::Receipt> Send(Transport& transport, Headway& headway, const std::stop_token& stop);

  // Ends the update. Only one that was accepted changes the residuals.
  void Finish(bool accepted);

  // The memory of the last residual is kept for the next update's values, unless a download is so
  // large that the transport's read-ahead needs the room.
  void MakeRoomForDownload(uint64_t bytes);

 private:
  Status Encode(const v1::Task& task, const std::stop_token& stop);
  void Hold(const v1::Task& task, v1::UploadHeader header);
  void CommitSecureUpdate();

  const ClientOptions& options_;
  const HeldModel& model_;
  RoundLimit& round_limit_;
  Residuals residuals_;
  UpdateValues values_;
  UpdateEncoder encoder_;
  std::optional<v1::UploadHeader> header_;
  std::optional<SecureDelivery> secure_;
  bool may_have_arrived_ = false;
  bool is_training_ = false;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_OUTBOX_H_
