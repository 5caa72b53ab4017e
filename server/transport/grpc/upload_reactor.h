#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_UPLOAD_REACTOR_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_UPLOAD_REACTOR_H_

#include <atomic>
#include <optional>

#include <grpcpp/support/server_callback.h>

#include "core/mutex.h"
#include "server/transport/federation.h"
#include "server/transport/grpc/grpc_call.h"

namespace fedpress {

// Receives an update. A frame is read only when the last has been handled on a worker, so a slow
// disk slows the sender down, and does not fill memory.
class UploadReactor final : public grpc::ServerBidiReactor<v1::UploadRequest, v1::UploadResponse>,
                            Transfer {
 public:
  explicit UploadReactor(GrpcCall call) : call_(std::move(call)) {
    const Status admitted = call_.admitted();
    admitted.ok() ? StartRead(&request_) : Finish(call_.End(admitted));
  }

  void OnReadDone(bool ok) override {
    if (call_.job() == nullptr) {
      const Status joined = ok ? call_.JoinByToken(request_.header().token()) : WhyItEnded();
      if (!joined.ok()) return Conclude(joined);
    }
    is_handling_ = true;
    auto handle = [this, ok] {
      const bool had_begun = upload_.has_value();
      const UploadStep step = ok ? Handle() : WhyItEnded();
      if (!step.ok() || step->has_value()) return Conclude(step);
      is_handling_ = false;
      if (!had_begun) {
        return call_.transfers().Enter(*this, call_.job_id(), caller_.name, call_.link(),
                                       std::min(total_bytes_, window_bytes_ + kMaxFrameBytes));
      }
      MutexLock lock(mutex_);
      MoveWindow();
      lock.Unlock();
      StartRead(&request_);
    };
    const Api& api = call_.api();
    const bool must_encode = ok && !upload_ && request_.has_header() &&
                             api.uploads.MustEncodeFor(request_.header().capabilities());
    must_encode ? api.executor.PostEncode(handle) : api.executor.Post(handle);
  }

  // If a write failed, so does the read.
  void OnWriteDone(bool /*ok*/) override {
    MutexLock lock(mutex_);
    is_writing_ = false;
    if (!outcome_) return MoveWindow();
    lock.Unlock();
    SendOutcome();
  }

  void OnCancel() override {
    if (call_.transfers().LeaveIfWaiting(*this)) Finish(grpc::Status::CANCELLED);
  }

  void OnDone() override {
    call_.transfers().Leave(*this);
    delete this;
  }

 private:
  // The client's share of the memory for transfers, less the copy of the frame in hand. With few
  // clients it is wide, as a long and fast link needs.
  uint64_t ChooseWindow() const {
    const JobConfig& config = call_.api().config;
    const size_t uploaders = caller_.is_relay ? config.tls.relays.size()
                                              : std::max(config.round_rules.clients_per_round,
                                                         config.round_rules.concurrency);
    return std::clamp<uint64_t>(config.limits.transfer_bytes / uploaders, 4 << 20, 32 << 20) -
           kMaxFrameBytes;
  }

  void OnAdmitted() override {
    {
      const MutexLock lock(mutex_);
      response_.mutable_send_frames()->set_skip_chunks(upload_->progress().chunks);
      response_.mutable_send_frames()->set_window_bytes(window_bytes_);
      Write();
    }
    StartRead(&request_);
  }

  bool IsRevoked() const override { return !call_.admitted().ok(); }
  bool HasLostJob() const override { return call_.has_lost_job(); }

  void OnMoving() override {
    call_.api().clients.KeepPlace(caller_);
    const MutexLock lock(mutex_);
    if (is_writing_ || outcome_ || !written_at_ ||
        std::chrono::steady_clock::now() - *written_at_ < kEagerPingInterval / 3)
      return;
    WriteProgress();
  }

  // Lets the client send more, unless its window already reaches the update's end.
  void MoveWindow() FEDPRESS_REQUIRES(mutex_) {
    if (!is_writing_ && bytes_told_ < bytes_taken_ && total_bytes_ - bytes_told_ > window_bytes_)
      WriteProgress();
  }

  void WriteProgress() FEDPRESS_REQUIRES(mutex_) {
    bytes_told_ = bytes_taken_;
    response_.mutable_receiving()->set_bytes_taken(bytes_told_);
    Write();
  }

  bool IsWaitingForServer() const override { return is_handling_; }

  void Write() FEDPRESS_REQUIRES(mutex_) {
    is_writing_ = true;
    written_at_ = std::chrono::steady_clock::now();
    StartWrite(&response_);
  }

  UploadStep Handle() {
    RETURN_IF_ERROR(call_.admitted());
    if (upload_.has_value() && request_.has_frame()) {
      if (request_.frame().size() > total_bytes_ - bytes_taken_)
        return InvalidArgument("the update is larger than its header says");
      bytes_taken_ += request_.frame().size();
      return upload_->Add(AsBytes(request_.frame()));
    }
    if (upload_.has_value() || !request_.has_header())
      return InvalidArgument("expected one header, and then frames");
    const v1::UploadHeader& header = request_.header();
    if (header.total_bytes() > 0) total_bytes_ = header.total_bytes();
    ASSIGN_OR_RETURN(caller_, call_.CallerOf(header));
    window_bytes_ = ChooseWindow();
    ASSIGN_OR_RETURN(upload_, call_.api().uploads.Open(caller_, FromProto(header)));
    return upload_->Begin();
  }

  Status WhyItEnded() {
    if (call_.cancelled()) return Unavailable("the upload was broken off");
    return !upload_ ? InvalidArgument("the upload has no header") : upload_->Incomplete();
  }

  void Conclude(const UploadStep& step) {
    upload_.reset();
    MutexLock lock(mutex_);
    outcome_ = step;
    if (is_writing_) return;
    lock.Unlock();
    SendOutcome();
  }

  // gRPC may delete this reactor as soon as the call is finished, so the lock must be free by then.
  void SendOutcome() {
    MutexLock lock(mutex_);
    const UploadStep outcome = outcome_.value();
    if (outcome.ok()) *response_.mutable_receipt() = call_.ReceiptFor(outcome->value());
    const v1::UploadResponse* receipt = &response_;
    lock.Unlock();
    outcome.ok() ? StartWriteAndFinish(receipt, {}, grpc::Status::OK)
                 : Finish(call_.End(outcome.status()));
  }

  GrpcCall call_;
  Caller caller_;
  v1::UploadRequest request_;
  std::optional<UploadStream> upload_;
  uint64_t total_bytes_ = UINT64_MAX;
  uint64_t window_bytes_ = 0;
  std::atomic<uint64_t> bytes_taken_ = 0;
  std::atomic<bool> is_handling_ = false;

  // One write may be under way at a time.
  Mutex mutex_;
  v1::UploadResponse response_ FEDPRESS_GUARDED_BY(mutex_);
  bool is_writing_ FEDPRESS_GUARDED_BY(mutex_) = false;
  uint64_t bytes_told_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  std::optional<Time> written_at_ FEDPRESS_GUARDED_BY(mutex_);
  std::optional<UploadStep> outcome_ FEDPRESS_GUARDED_BY(mutex_);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_UPLOAD_REACTOR_H_
