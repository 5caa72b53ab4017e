#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_DOWNLOAD_REACTOR_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_DOWNLOAD_REACTOR_H_

#include <vector>

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <grpcpp/support/server_callback.h>

#include "server/transport/grpc/call.h"

namespace fedpress {

// Streams a download. It writes raw messages, so that frames go from the shared encoded bytes to
// the socket without a copy of their own.
class DownloadReactor final : public grpc::ServerWriteReactor<grpc::ByteBuffer>, Transfer {
 public:
  DownloadReactor(Call call, const grpc::ByteBuffer& request)
      : call_(std::move(call)), message_(request) {
    if (const Status status = Open(); !status.ok()) Finish(call_.End(status));
  }

  void OnWriteDone(bool ok) override {
    if (!ok) return Finish(grpc::Status::CANCELLED);
    if (const Status admitted = call_.admitted(); !admitted.ok())
      return Finish(call_.End(admitted));
    const std::vector<Mapping> pieces = download_.NextFrame();
    if (pieces.empty()) return Finish(grpc::Status::OK);
    message_ = FrameMessage(pieces);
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

  void OnMoving() override { call_.api().clients.KeepPlace(caller_); }

  Status Open() {
    v1::DownloadRequest request;
    if (!grpc::SerializationTraits<v1::DownloadRequest>::Deserialize(&message_, &request).ok()) {
      return InvalidArgument("the request is not a DownloadRequest");
    }
    ASSIGN_OR_RETURN(caller_, call_.CallerOf(request));
    const DownloadRequest wanted{{request.frozen_tensors().begin(), request.frozen_tensors().end()},
                                 request.resume_stream_id(),
                                 request.resume_chunks()};
    call_.api().clients.OpenDownload(
        caller_, wanted, [this, held = request.held_manifest_id()](Result<Download> download) {
          if (!download.ok()) return Finish(call_.End(download.status()));
          download_ = *std::move(download);
          Begin(held);
        });
    return {};
  }

  void Begin(uint64_t held_manifest_id) {
    v1::DownloadResponse response;
    v1::DownloadHeader& header = *response.mutable_header();
    header.set_version(download_.edition);
    header.set_cancelled(download_.cancelled);
    header.set_manifest_id(download_.terms->manifest_id);
    if (header.manifest_id() != held_manifest_id) {
      header.set_manifest(download_.terms->manifest_bytes);
    }
    header.set_stream_id(download_.plan.id);
    header.set_unchanged(download_.plan.unchanged);
    header.set_patches(download_.plan.patches);
    header.set_skipped_chunks(download_.skipped_chunks);
    header.set_total_bytes(download_.total_bytes);
    header.set_skipped_bytes(download_.total_bytes - download_.plan.frames.bytes_left());
    const grpc::Slice bytes(response.SerializeAsString());
    message_ = grpc::ByteBuffer(&bytes, 1);
    // The transfer needs memory for the header, and for the copy that TLS makes of one frame.
    call_.transfers().Enter(
        *this, caller_.name, call_.peer(),
        bytes.size() + std::min<uint64_t>(download_.plan.frames.bytes_left(), kMaxFrameBytes));
  }

  // A DownloadResponse with `frame` set: the field's tag and length, then the pieces in place.
  static grpc::ByteBuffer FrameMessage(const std::vector<Mapping>& pieces) {
    using google::protobuf::io::CodedOutputStream;
    constexpr uint32_t kLengthDelimited = 2;
    std::vector<grpc::Slice> slices(1);
    uint32_t size = 0;
    for (const Mapping& piece : pieces) {
      size += static_cast<uint32_t>(piece.bytes.size());
      slices.emplace_back(
          const_cast<std::byte*>(piece.bytes.data()), piece.bytes.size(),
          [](void* owner) { delete static_cast<Mapping*>(owner); }, new Mapping(piece));
    }
    std::array<uint8_t, 16> prefix{};
    uint8_t* end = CodedOutputStream::WriteTagToArray(
        v1::DownloadResponse::kFrameFieldNumber << 3 | kLengthDelimited, prefix.data());
    end = CodedOutputStream::WriteVarint32ToArray(size, end);
    slices[0] = grpc::Slice(prefix.data(), static_cast<size_t>(end - prefix.data()));
    return {slices.data(), slices.size()};
  }

  Call call_;
  Caller caller_;
  grpc::ByteBuffer message_;
  Download download_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_DOWNLOAD_REACTOR_H_
