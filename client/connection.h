// The SDK's only use of gRPC: single attempts at each call, and the loop that repeats them.

#ifndef FEDPRESS_CLIENT_CONNECTION_H_
#define FEDPRESS_CLIENT_CONNECTION_H_

#include <chrono>
#include <functional>
#include <memory>
#include <stop_token>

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

  Result<v1::CheckInResponse> CheckIn(const v1::CheckInRequest& request,
                                      const std::stop_token& stop);
  Result<v1::WatchResponse> Watch(const v1::WatchRequest& request, const std::stop_token& stop);
  Result<v1::SecureResponse> Secure(const v1::SecureRequest& request, const std::stop_token& stop);

  // One quick try. If it fails, the lease runs out instead.
  void Release(const std::string& token);

  Status Download(const v1::DownloadRequest& request, const HeaderSink& on_header,
                  const FrameSink& on_frame, const std::stop_token& stop);
  Result<v1::Receipt> Upload(const v1::UploadHeader& header, const FrameSource& frames,
                             const std::stop_token& stop);

  // Repeats `attempt` while it fails with kUnavailable, after pauses that grow and are jittered, so
  // that a fleet does not return all at once to a server that has restarted. A certificate that
  // can never work ends it with kUnauthenticated.
  Status Retry(const RetryPolicy& policy, const std::stop_token& stop,
               const std::function<Status()>& attempt);

 private:
  void PauseUntilReconnected(std::chrono::milliseconds longest, const std::stop_token& stop);

  const std::string name_;
  const std::unique_ptr<Endpoints> endpoints_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_CONNECTION_H_
