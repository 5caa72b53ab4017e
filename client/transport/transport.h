// How the session reaches a server. A transport makes single attempts at the protocol's calls, and
// knows the server's addresses. When to repeat a call, and when to give up, is the session's
// choice.

#ifndef FEDPRESS_CLIENT_TRANSPORT_TRANSPORT_H_
#define FEDPRESS_CLIENT_TRANSPORT_TRANSPORT_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>

#include "core/bytes.h"
#include "fedpress/status.h"
#include "proto/enrolment.pb.h"
#include "proto/federation.pb.h"

namespace fedpress::internal {

// PEM text, in place of that in the options. The key is empty if the app signs.
struct EnrolledIdentity {
  std::string certificate;
  std::string key;
};

// The transport's part in repeating one call: it finds out why the server is unavailable, and
// restores the connection. It belongs to the thread that makes the call.
class Recovery {
 public:
  struct Diagnosis {
    Status status;        // kUnavailable if another attempt may help. Any other code ends the call.
    bool is_new = false;  // The cause is not the one last found at this address.
  };

  virtual ~Recovery() = default;

  virtual void BeforeAttempt() = 0;

  // Explains an attempt that has failed with kUnavailable, in about `time_left` at most. That may
  // be costly, so a failure that repeats keeps its explanation unless `check_again` is set.
  virtual Diagnosis Diagnose(const Status& failure, bool check_again,
                             std::chrono::milliseconds time_left, const std::stop_token& stop) = 0;

  // Waits before the next attempt, for `pause` or until a lost connection is back.
  virtual void Wait(std::chrono::milliseconds pause,
                    std::chrono::steady_clock::time_point failing_since,
                    const std::stop_token& stop) = 0;
};

// Thread-safe. A call ends early, with kCancelled, when `stop` is requested. Whatever is not the
// server's own verdict, such as a lost connection or a proxy's error page, must be kUnavailable,
// since the session drops an update that the server has refused.
class Transport {
 public:
  using HeaderSink = std::function<Status(const v1::DownloadHeader&)>;
  using FrameSink = std::function<Status(ByteView)>;
  using FrameWriter = std::function<bool(ByteView)>;  // False if the server takes no more.
  using FrameSource = std::function<Status(uint64_t first_chunk, const FrameWriter&)>;

  virtual ~Transport() = default;

  // The calls of proto/federation.proto.
  virtual Result<v1::CheckInResponse> CheckIn(const v1::CheckInRequest& request,
                                              const std::stop_token& stop) = 0;
  virtual Result<v1::WatchResponse> Watch(const v1::WatchRequest& request,
                                          const std::stop_token& stop) = 0;
  virtual Result<v1::SecureResponse> Secure(const v1::SecureRequest& request,
                                            const std::stop_token& stop) = 0;
  virtual Status Download(const v1::DownloadRequest& request, const HeaderSink& on_header,
                          const FrameSink& on_frame, const std::stop_token& stop) = 0;
  virtual Result<v1::Receipt> Upload(const v1::UploadHeader& header, const FrameSource& frames,
                                     const std::stop_token& stop) = 0;
  // Takes a second at most. If it fails, the task's lease runs out instead.
  virtual void Release(const v1::ReleaseRequest& request, const std::stop_token& stop) = 0;

  // Succeeds if the server lets this client make calls at all.
  virtual Status Ping(const std::stop_token& stop) = 0;

  // Pings on behalf of a call that has been waiting since `began`. If `stop` comes before any
  // answer, this returns a function to call if that call has timed out. The function returns true
  // if the server has been silent for so long that the next call gets a new connection.
  virtual std::function<bool()> ProbeForSilence(std::chrono::steady_clock::time_point began,
                                                const std::stop_token& stop) = 0;

  // For how much longer the server in use has asked to be left alone. Calls fail until then.
  virtual std::chrono::milliseconds retry_after() { return {}; }

  virtual size_t address_count() const = 0;
  virtual std::unique_ptr<Recovery> NewRecovery() = 0;

  // Whether the client has accepted a server with these credentials, in this run or an earlier one.
  // From then on, a server that it cannot verify is more likely a captive portal than a mistake in
  // the credentials, and so is only unavailable.
  virtual bool credentials_work() const = 0;
  virtual void NoteCredentialsWork() = 0;

  // What calls are now made with, if the client has enrolled.
  virtual std::shared_ptr<const EnrolledIdentity> enrolled_identity() { return nullptr; }
};

// A transport that talks to the server itself, and so can carry an enrolment.
class WireTransport : public Transport {
 public:
  // The call of proto/enrolment.proto.
  virtual Result<v1::EnrolResponse> Enrol(const v1::EnrolRequest& request,
                                          const std::stop_token& stop) = 0;

  // Later calls are made with this, on new connections.
  virtual void UseIdentity(const EnrolledIdentity& identity) = 0;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_TRANSPORT_H_
