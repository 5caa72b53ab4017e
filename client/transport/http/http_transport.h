#ifndef FEDPRESS_CLIENT_TRANSPORT_HTTP_HTTP_TRANSPORT_H_
#define FEDPRESS_CLIENT_TRANSPORT_HTTP_HTTP_TRANSPORT_H_

#include <atomic>

#include "client/transport/http/piece_fetcher.h"
#include "client/transport/http/upload_pace.h"
#include "client/transport/transport.h"

namespace fedpress::internal {

// The protocol over an HTTP client, to the server's HTTPS door. Only one thread at a time may
// download or upload.
class HttpTransport final : public WireTransport {
 public:
  // `options` have passed CheckConnectionOptions, and have an HTTP client.
  explicit HttpTransport(const ClientOptions& options) : endpoints_(options) {}
  ~HttpTransport() override;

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

  std::chrono::milliseconds retry_after() override;
  size_t address_count() const override { return endpoints_.size(); }
  std::unique_ptr<Recovery> NewRecovery() override;
  bool credentials_work() const override { return endpoints_.credentials_work(); }
  void NoteCredentialsWork() override { endpoints_.NoteCredentialsWork(); }
  void UseIdentity(const EnrolledIdentity& identity) override { endpoints_.UseIdentity(identity); }

 private:
  HttpServerLink Connect(const std::stop_token& stop);
  Status SendFrame(HttpServerLink& server, ByteView frame, v1::UploadState& state);

  HttpEndpoints endpoints_;
  std::atomic<bool> has_connected_ = false;
  PieceFetcher pieces_;
  UploadPace pace_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_HTTP_HTTP_TRANSPORT_H_
