// The SDK's only use of gRPC: single attempts at each call, and the loop that repeats them.

#ifndef FEDPRESS_CLIENT_CONNECTION_H_
#define FEDPRESS_CLIENT_CONNECTION_H_

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>

#include "core/bytes.h"
#include "fedpress/client.h"
#include "proto/federation.pb.h"

namespace fedpress::internal {

class Endpoints;

struct RetryPolicy {
  std::optional<std::chrono::milliseconds> give_up_after;
  std::function<void(LogLevel, std::string_view)> log;
};

// Each call ends early, with kCancelled, when `stop` is requested. Thread-safe.
class Connection {
 public:
  using HeaderSink = std::function<Status(const v1::DownloadHeader&)>;
  using FrameSink = std::function<Status(ByteView)>;
  using FrameWriter = std::function<bool(ByteView)>;  // False if the server takes no more.
  using FrameSource = std::function<Status(uint64_t first_chunk, const FrameWriter&)>;

  explicit Connection(const ClientOptions& options);
  ~Connection();

  Endpoints& endpoints() { return *endpoints_; }

  // Whether the client has accepted a server with these credentials, in this run or an earlier one.
  bool credentials_work() const;
  void NoteCredentialsWork();

  Result<v1::CheckInResponse> CheckIn(const v1::CheckInRequest& request,
                                      const std::stop_token& stop);
  Result<v1::WatchResponse> Watch(const v1::WatchRequest& request, const std::stop_token& stop);
  Result<v1::SecureResponse> Secure(const v1::SecureRequest& request, const std::stop_token& stop);

  // Succeeds if the server lets this client make calls at all.
  Status Ping(const std::stop_token& stop);

  // One quick try. If it fails, the lease runs out instead.
  void Release(const std::string& token, std::string_view reason, const std::stop_token& stop);

  Status Download(const v1::DownloadRequest& request, const HeaderSink& on_header,
                  const FrameSink& on_frame, const std::stop_token& stop);
  Result<v1::Receipt> Upload(const v1::UploadHeader& header, const FrameSource& frames,
                             const std::stop_token& stop);

  // Repeats `attempt` while it fails with kUnavailable, after pauses that grow and are jittered, so
  // that a fleet does not return all at once to a server that has restarted. It ends with
  // kUnauthenticated if the client's certificate can never work, or if the client does not accept
  // the server and never has. Later, that is more likely a captive portal, and is only logged.
  Status Retry(const RetryPolicy& policy, const std::stop_token& stop,
               const std::function<Status()>& attempt);

 private:
  friend class SilenceCheck;

  void PauseUntilReconnected(std::chrono::milliseconds longest, const std::stop_token& stop);

  const std::string name_;
  const std::unique_ptr<Endpoints> endpoints_;
};

// Lives as long as one of the app's calls. A long poll is as quiet as a dead connection, so halfway
// through the call's time this asks the server something that it answers at once.
class SilenceCheck {
 public:
  SilenceCheck(Connection& connection, Timeout timeout);

  // Call when the time is up. If the server has been silent, the connection is given up and the
  // next call goes to the next address; then this is true.
  bool MoveOnIfSilent();

 private:
  std::function<bool()> conclude_;  // Set by the thread, if its question found no answer.
  std::jthread asker_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_CONNECTION_H_
