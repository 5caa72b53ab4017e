#ifndef FEDPRESS_CLIENT_TRANSPORT_GRPC_GRPC_TRANSPORT_H_
#define FEDPRESS_CLIENT_TRANSPORT_GRPC_GRPC_TRANSPORT_H_

#include <string>

#include "client/transport/grpc/channel.h"
#include "client/transport/transport.h"

namespace fedpress::internal {

// The protocol over gRPC. After a call finds its server unavailable, the next goes to the next
// address.
class GrpcTransport final : public WireTransport {
 public:
  // `options` have passed CheckConnectionOptions. The first call makes the connection.
  explicit GrpcTransport(const ClientOptions& options) : name_(options.name), endpoints_(options) {}

  // For calls to the server's other services.
  GrpcEndpoints& endpoints() { return endpoints_; }

  Result<v1::CheckInResponse> CheckIn(const v1::CheckInRequest& request,
                                      const std::stop_token& stop) override;
  Result<v1::WatchResponse> Watch(const v1::WatchRequest& request,
                                  const std::stop_token& stop) override;
  Result<v1::SecureResponse> Secure(const v1::SecureRequest& request,
                                    const std::stop_token& stop) override;
  Status Download(const v1::DownloadRequest& request, const HeaderSink& on_header,
                  const FrameSink& on_frame, const std::stop_token& stop) override;
  Result<v1::Receipt> Upload(const v1::UploadHeader& header, const FrameSource& frames,
                             const std::stop_token& stop) override;
  void Release(const v1::ReleaseRequest& request, const std::stop_token& stop) override;
  Result<v1::EnrolResponse> Enrol(const v1::EnrolRequest& request,
                                  const std::stop_token& stop) override;
  Status Ping(const std::stop_token& stop) override;
  std::function<bool()> ProbeForSilence(std::chrono::steady_clock::time_point began,
                                        const std::stop_token& stop) override;

  size_t address_count() const override { return endpoints_.size(); }
  std::unique_ptr<Recovery> NewRecovery() override;
  bool credentials_work() const override { return endpoints_.credentials_work(); }
  void NoteCredentialsWork() override { endpoints_.NoteCredentialsWork(); }
  void UseIdentity(const EnrolledIdentity& identity) override { endpoints_.UseIdentity(identity); }

 private:
  const std::string name_;
  GrpcEndpoints endpoints_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_GRPC_GRPC_TRANSPORT_H_
