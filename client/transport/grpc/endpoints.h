#ifndef FEDPRESS_CLIENT_CHANNEL_H_
#define FEDPRESS_CLIENT_CHANNEL_H_

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <vector>

#include <grpcpp/channel.h>

#include "core/address.h"
#include "fedpress/client.h"
#include "proto/federation.grpc.pb.h"

namespace fedpress::internal {

// A connection of its own to each of a client's servers, made when it is first used. Thread-safe.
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
    Clock::duration silence{};  // How long calls have waited since then. Under `mutex_`.
  };

  // `options` have passed CheckConnectionOptions.
  explicit Endpoints(ClientOptions options);

  size_t size() const { return addresses_.size(); }
  std::shared_ptr<Endpoint> current();

  // Turns to the next, unless another thread has done so already.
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
  static constexpr std::chrono::milliseconds kFirstPatience{250};

  const ClientOptions options_;
  const std::vector<Address> addresses_;
  std::atomic<bool> credentials_work_ = false;

  std::mutex mutex_;
  std::vector<std::shared_ptr<Endpoint>> endpoints_;  // Null until it is used.
  size_t current_ = 0;
  // It doubles with each connection that is given up, so that calls with less time than a handshake
  // takes still get connected.
  Clock::duration patience_ = kFirstPatience;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_CHANNEL_H_
