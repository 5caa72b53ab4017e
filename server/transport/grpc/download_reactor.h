#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_DOWNLOAD_REACTOR_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_DOWNLOAD_REACTOR_H_

#include <vector>

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/server_callback.h>

#include "server/transport/federation.h"
#include "server/transport/grpc/grpc_call.h"

namespace fedpress {

// Streams a download. It writes raw messages, so that frames go from the shared encoded bytes to
// the socket without a copy of their own.
class DownloadReactor final : public grpc::ServerWriteReactor<grpc::ByteBuffer>, Transfer {
 public:
  DownloadReactor(GrpcCall call, const grpc::ByteBuffer& request)
      : call_(std::move(call)), message_(request) {
    if (const Status status = Open(); !status.ok()) Finish(call_.End(status));
  }

  void OnWriteDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::CANCELLED);
    if (const Status admitted = call_.admitted(); !admitted.ok())
      return Finish(call_.End(admitted));
    const std::vector<Mapping> parts = download_.NextFrame();
    if (parts.empty()) return Finish(grpc::Status::OK);
    message_ = FrameMessage(parts);
    StartWrite(&message_);
  }

  void OnCancel() override {
    if (call_.transfers().LeaveIfWaiting(*this)) Finish(grpc::Status::CANCELLED);
  }

  void OnDone() override {
    call_.transfers().Leave(*this);
    delete this;
  }

 private:
  void OnAdmitted() override { StartWrite(&message_); }
  bool IsRevoked() const override { return !call_.admitted().ok(); }
  bool HasLostJob() const override { return call_.has_lost_job(); }

  void OnMoving() override { call_.api().clients.KeepPlace(caller_); }

  Status Open() {
    v1::DownloadRequest request;
    if (!grpc::SerializationTraits<v1::DownloadRequest>::Deserialize(&message_, &request).ok()) {
      return InvalidArgument("the request is not a DownloadRequest");
    }
    ASSIGN_OR_RETURN(caller_, call_.CallerOf(request));
    call_.api().clients.OpenDownload(
        caller_, FromProto(request),
        [this, held = request.held_manifest_id()](Result<Download> download) {
          if (!download.ok()) return Finish(call_.End(download.status()));
          download_ = *std::move(download);
          Begin(held);
        });
    return {};
  }

  void Begin(uint64_t held_manifest_id) {
    v1::DownloadResponse response;
    *response.mutable_header() = HeaderOf(download_, held_manifest_id);
    const grpc::Slice bytes(response.SerializeAsString());
    message_ = grpc::ByteBuffer(&bytes, 1);
    // The transfer needs memory for the header, and for the copy that TLS makes of one frame.
    call_.transfers().Enter(
        *this, call_.job_id(), caller_.name, call_.link(),
        bytes.size() + std::min<uint64_t>(download_.plan.frames.bytes_left(), kMaxFrameBytes));
  }

  // A DownloadResponse with `frame` set: the field's tag and length, then the parts in place.
  static grpc::ByteBuffer FrameMessage(const std::vector<Mapping>& parts) {
    using google::protobuf::io::CodedOutputStream;
    constexpr uint32_t kLengthDelimited = 2;
    std::vector<grpc::Slice> slices(1);
    uint32_t size = 0;
    for (const Mapping& part : parts) {
      size += static_cast<uint32_t>(part.bytes.size());
      slices.emplace_back(
          const_cast<std::byte*>(part.bytes.data()), part.bytes.size(),
          [](void* owner) { delete static_cast<Mapping*>(owner); }, new Mapping(part));
    }
    std::array<uint8_t, 16> prefix{};
    uint8_t* end = CodedOutputStream::WriteTagToArray(
        v1::DownloadResponse::kFrameFieldNumber << 3 | kLengthDelimited, prefix.data());
    end = CodedOutputStream::WriteVarint32ToArray(size, end);
    slices[0] = grpc::Slice(prefix.data(), static_cast<size_t>(end - prefix.data()));
    return {slices.data(), slices.size()};
  }

  GrpcCall call_;
  Caller caller_;
  grpc::ByteBuffer message_;
  Download download_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_DOWNLOAD_REACTOR_H_
