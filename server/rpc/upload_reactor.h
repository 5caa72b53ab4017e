#ifndef FEDPRESS_SERVER_RPC_UPLOAD_REACTOR_H_
#define FEDPRESS_SERVER_RPC_UPLOAD_REACTOR_H_

#include <optional>

#include <grpcpp/support/server_callback.h>

#include "server/rpc/call.h"

namespace fedpress {

// Receives an update. One thing happens at a time: a read, its handling on a worker, or a write.
// So a slow disk slows the sender down, and does not fill memory.
class UploadReactor final : public grpc::ServerBidiReactor<v1::UploadRequest, v1::UploadResponse> {
 public:
  UploadReactor(Call call, const grpc::CallbackServerContext& context)
      : call_(std::move(call)), context_(context) {
    StartRead(&request_);
  }

  void OnReadDone(bool ok) override {
    call_.coordinator().workers().Post([this, ok] {
      const bool had_begun = upload_.has_value();
      const Upload::Step step = ok ? Handle() : WhyItEnded();
      if (!step.ok() || step->has_value()) return Conclude(step);
      if (had_begun) return StartRead(&request_);
      response_.mutable_send_frames()->set_skip_chunks(upload_->chunks_held());
      StartWrite(&response_);
    });
  }

  // Only for the request to send frames. If that failed, so does the read.
  void OnWriteDone(bool /*ok*/) override { StartRead(&request_); }

  void OnDone() override { delete this; }

 private:
  Upload::Step Handle() {
    if (upload_.has_value() && request_.has_frame()) return upload_->Add(AsBytes(request_.frame()));
    if (upload_.has_value() || !request_.has_header()) {
      return InvalidArgument("expected one header, and then frames");
    }
    const v1::UploadHeader& header = request_.header();
    ASSIGN_OR_RETURN(const Caller caller, call_.CallerOf(header));
    Report report{header.examples(), {header.metrics().begin(), header.metrics().end()}};
    ASSIGN_OR_RETURN(
        upload_, call_.coordinator().OpenUpload(caller, header.manifest_id(), header.update_id(),
                                                std::move(report)));
    return upload_->Begin();
  }

  Status WhyItEnded() {
    if (context_.IsCancelled()) return Unavailable("the upload was broken off");
    return !upload_ ? InvalidArgument("the upload has no header") : upload_->Incomplete();
  }

  void Conclude(const Upload::Step& step) {
    upload_.reset();
    if (!step.ok()) return Finish(call_.End(step.status()));
    v1::Receipt& receipt = *response_.mutable_receipt();
    if (*step == Verdict::kAccepted) {
      receipt.set_outcome(v1::Receipt::ACCEPTED);
    } else if (*step == Verdict::kDuplicate) {
      receipt.set_outcome(v1::Receipt::DUPLICATE);
      receipt.set_reason("the round already has an update from this client");
    } else if (*step == Verdict::kOutdated) {
      receipt.set_outcome(v1::Receipt::OUTDATED);
      receipt.set_reason("the job's codecs have changed since the task was fetched");
    } else {
      receipt.set_outcome(v1::Receipt::TOO_LATE);
      receipt.set_reason(kTooLateReason);
    }
    StartWriteAndFinish(&response_, {}, grpc::Status::OK);
  }

  Call call_;
  const grpc::CallbackServerContext& context_;
  v1::UploadRequest request_;
  v1::UploadResponse response_;
  std::optional<UploadTurn> upload_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_RPC_UPLOAD_REACTOR_H_
