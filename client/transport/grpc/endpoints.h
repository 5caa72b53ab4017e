#ifndef FEDPRESS_CLIENT_TRANSPORT_GRPC_ENDPOINTS_H_
#define FEDPRESS_CLIENT_TRANSPORT_GRPC_ENDPOINTS_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <vector>

#include <grpcpp/channel.h>

#include "core/address.h"
#include "core/mutex.h"
#include "fedpress/client.h"
#include "proto/federation.grpc.pb.h"

namespace fedpress::internal {

// A channel to each of a client's servers, made when it is first used, and which of them is in use.
// Thread-safe.
class Endpoints {
 public:
  using Clock = std::chrono::steady_clock;

  struct Endpoint {
    size_t position = 0;    // Among the addresses.
    ClientOptions options;  // With this one server.
    std::shared_ptr<grpc::Channel> channel;
    std::unique_ptr<v1::Federation::Stub> stub;
    Clock::time_point made_at = Clock::now();
    std::atomic<Clock::time_point> heard_at = Clock::time_point();

    // Taken after the mutex of Endpoints.
    Mutex mutex;
    Clock::duration silence FEDPRESS_GUARDED_BY(mutex){};  // How long calls have waited in vain.
  };

  // `options` have passed CheckConnectionOptions.
  explicit Endpoints(ClientOptions options);

  size_t size() const { return addresses_.size(); }
  std::shared_ptr<Endpoint> current();

  // Turns to the next address, unless another thread has done so already.
  void MoveOnFrom(const Endpoint& unavailable);

  // Later calls to that address get a new connection. Those under way keep theirs.
  void Reconnect(const Endpoint& endpoint);

  void NoteAnswer(Endpoint& endpoint);

  // A call has run out of time, after waiting this long for any answer. Once such waits add up,
  // this moves on and reconnects, and returns true.
  bool NoteSilence(Endpoint& endpoint, Clock::duration waited);

  bool credentials_work() const { return credentials_work_; }
  void NoteCredentialsWork() { credentials_work_ = true; }

 private:
  static constexpr std::chrono::milliseconds kFirstSilenceLimit{250};

  const ClientOptions options_;
  const std::vector<Address> addresses_;
  std::atomic<bool> credentials_work_ = false;

  Mutex mutex_;
  // One for each address, and null until it is used.
  std::vector<std::shared_ptr<Endpoint>> endpoints_ FEDPRESS_GUARDED_BY(mutex_);
  size_t current_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  // How much silence ends a connection. It doubles each time, so that an app whose timeouts are
  // shorter than a handshake still gets connected in the end.
  Clock::duration silence_limit_ FEDPRESS_GUARDED_BY(mutex_) = kFirstSilenceLimit;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_GRPC_ENDPOINTS_H_
