#include "client/enrolment/enrolling_transport.h"

#include <utility>

#include "client/enrolment/identity_keeper.h"
#include "client/transport/connection_options.h"
#include "core/errors.h"

namespace fedpress::internal {
namespace {

class EnrollingTransport final : public Transport {
 public:
  EnrollingTransport(ClientOptions options, std::unique_ptr<WireTransport> wire)
      : wire_(std::move(wire)), keeper_(std::move(options), *wire_) {}

  Status Load() { return keeper_.Load(); }

  Result<v1::CheckInResponse> CheckIn(const v1::CheckInRequest& request,
                                      const std::stop_token& stop) override {
    return Unary(&Transport::CheckIn, request, stop);
  }

  // The session's own thread makes the long polls.
  Result<v1::WatchResponse> Watch(const v1::WatchRequest& request,
                                  const std::stop_token& stop) override {
    return Unary(&Transport::Watch, request, stop,
                 request.at_once() ? OnThread::kOfApp : OnThread::kOfSdk);
  }

  Result<v1::SecureResponse> Secure(const v1::SecureRequest& request,
                                    const std::stop_token& stop) override {
    return Unary(&Transport::Secure, request, stop);
  }

  Status Download(const v1::DownloadRequest& request, const HeaderSink& on_header,
                  const FrameSink& on_frame, const std::stop_token& stop) override {
    return Transfer(stop, [&] { return wire_->Download(request, on_header, on_frame, stop); });
  }

  Result<v1::Receipt> Upload(const v1::UploadHeader& header, const FrameSource& frames,
                             const std::stop_token& stop) override {
    v1::Receipt receipt;
    RETURN_IF_ERROR(Transfer(stop, [&]() -> Status {
      ASSIGN_OR_RETURN(receipt, wire_->Upload(header, frames, stop));
      return {};
    }));
    return receipt;
  }

  Status Ping(const std::stop_token& stop) override {
    return Call(OnThread::kOfApp, stop, [&] { return wire_->Ping(stop); });
  }

  // These two have no time for an enrolment, and need none to do their job.
  void Release(const v1::ReleaseRequest& request, const std::stop_token& stop) override {
    wire_->Release(request, stop);
  }
  std::function<bool()> ProbeForSilence(std::chrono::steady_clock::time_point began,
                                        const std::stop_token& stop) override {
    return wire_->ProbeForSilence(began, stop);
  }

  std::chrono::milliseconds retry_after() override { return wire_->retry_after(); }
  size_t address_count() const override { return wire_->address_count(); }
  std::unique_ptr<Recovery> NewRecovery() override { return wire_->NewRecovery(); }
  bool credentials_work() const override { return wire_->credentials_work(); }
  void NoteCredentialsWork() override { wire_->NoteCredentialsWork(); }
  std::shared_ptr<const EnrolledIdentity> enrolled_identity() override {
    return keeper_.identity();
  }

 private:
  // Repeats the attempt if the server refuses a certificate that can be replaced.
  Status Call(OnThread thread, const std::stop_token& stop,
              const std::function<Status()>& attempt) {
    RETURN_IF_ERROR(keeper_.Refresh(thread, stop));
    while (true) {
      const std::shared_ptr<const EnrolledIdentity> used = keeper_.identity();
      Status outcome = attempt();
      if (outcome.ok()) keeper_.NoteAccepted();
      if (outcome.code() != StatusCode::kUnauthenticated) return outcome;
      ASSIGN_OR_RETURN(const bool has_another, keeper_.Replace(used, thread, stop));
      if (!has_another) return outcome;
    }
  }

  template <typename Request, typename Response>
  Result<Response> Unary(Result<Response> (Transport::*method)(const Request&,
                                                               const std::stop_token&),
                         const Request& request, const std::stop_token& stop,
                         OnThread thread = OnThread::kOfApp) {
    Response response;
    RETURN_IF_ERROR(Call(thread, stop, [&]() -> Status {
      ASSIGN_OR_RETURN(response, std::invoke(method, wire_, request, stop));
      return {};
    }));
    return response;
  }

  // Only the session knows how far a transfer has come, so it has to be the one to repeat it.
  Status Transfer(const std::stop_token& stop, const std::function<Status()>& attempt) {
    bool has_begun = false;
    return Call(OnThread::kOfApp, stop, [&] {
      return std::exchange(has_begun, true) ? Unavailable("the certificate had to be renewed")
                                            : attempt();
    });
  }

  const std::unique_ptr<WireTransport> wire_;
  IdentityKeeper keeper_;
};

}  // namespace

Result<std::unique_ptr<Transport>> WithEnrolment(ClientOptions options,
                                                 const WireFactory& make_wire) {
  ClientOptions for_wire = options;
  if (Enrols(options)) for_wire.key.clear();  // TLS has no use for it without a certificate.
  ASSIGN_OR_RETURN(std::unique_ptr<WireTransport> wire, make_wire(std::move(for_wire)));
  if (!Enrols(options)) return wire;
  auto enrolling = std::make_unique<EnrollingTransport>(std::move(options), std::move(wire));
  RETURN_IF_ERROR(enrolling->Load());
  return enrolling;
}

}  // namespace fedpress::internal
