#ifndef FEDPRESS_CLIENT_TRANSPORT_ENDPOINTS_H_
#define FEDPRESS_CLIENT_TRANSPORT_ENDPOINTS_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "client/transport/transport.h"
#include "core/mutex.h"
#include "core/text.h"
#include "fedpress/client.h"
#include "proto/protocol.h"

namespace fedpress::internal {

// A connection to each of a client's servers, made when it is first used, and which of them is in
// use. A Connection is made from options with its one server, and whether there are others.
// Thread-safe.
template <typename Connection>
class Endpoints {
 public:
  using Clock = std::chrono::steady_clock;

  struct Endpoint : Connection {
    Endpoint(size_t place, ClientOptions own, bool has_others)
        : Connection(own, has_others), position(place), options(std::move(own)) {}

    const size_t position;        // Among the addresses.
    const ClientOptions options;  // With this one server.
    const Clock::time_point made_at = Clock::now();
    std::atomic<Clock::time_point> heard_at = Clock::time_point();
    std::atomic<Clock::duration> silence =
        Clock::duration();  // How long calls have waited in vain.
  };

  // `options` have passed CheckConnectionOptions.
  explicit Endpoints(ClientOptions options)
      : options_(std::move(options)),
        addresses_(Split(options_.server, ',')),
        endpoints_(addresses_.size()) {}

  size_t size() const { return addresses_.size(); }

  std::shared_ptr<Endpoint> current() {
    const MutexLock lock(mutex_);
    std::shared_ptr<Endpoint>& endpoint = endpoints_[current_];
    if (endpoint != nullptr) return endpoint;
    ClientOptions own = options_;
    own.server = Trimmed(addresses_[current_]);
    if (identity_) {
      own.certificate = identity_->certificate;
      own.key = identity_->key;
    }
    return endpoint = std::make_shared<Endpoint>(current_, std::move(own), size() > 1);
  }

  // Turns to the next address, unless another thread has done so already.
  void MoveOnFrom(const Endpoint& unavailable) {
    const MutexLock lock(mutex_);
    if (endpoints_[current_].get() == &unavailable) current_ = (current_ + 1) % size();
  }

  // Later calls to that address get a new connection. Those under way keep theirs.
  void Reconnect(const Endpoint& endpoint) {
    const MutexLock lock(mutex_);
    if (endpoints_[endpoint.position].get() == &endpoint) endpoints_[endpoint.position].reset();
  }

  // The same for all addresses, and the new connections are with this identity.
  void UseIdentity(const EnrolledIdentity& identity) {
    const MutexLock lock(mutex_);
    identity_ = identity;
    std::ranges::fill(endpoints_, nullptr);
  }

  void NoteAnswer(Endpoint& endpoint) {
    NoteCredentialsWork();
    endpoint.heard_at = Clock::now();
    const MutexLock lock(mutex_);
    endpoint.silence = Clock::duration();
    silence_limit_ = kFirstSilenceLimit;
  }

  // A call has run out of time, after waiting this long for any answer. Once such waits add up,
  // this moves on and reconnects, and returns true.
  bool NoteSilence(Endpoint& endpoint, Clock::duration waited) {
    MutexLock lock(mutex_);
    endpoint.silence = endpoint.silence.load() + waited;
    if (endpoint.silence.load() < silence_limit_) return false;
    silence_limit_ = std::min<Clock::duration>(2 * silence_limit_, kEagerPingInterval);
    lock.Unlock();
    MoveOnFrom(endpoint);
    Reconnect(endpoint);
    return true;
  }

  // Transport::ProbeForSilence. `ping` returns false if it was stopped before it had any outcome. A
  // failure is no silence, and the waiting call will have met it too.
  std::function<bool()> ProbeForSilence(
      Clock::time_point began, const std::function<bool(const std::shared_ptr<Endpoint>&)>& ping) {
    const std::shared_ptr<Endpoint> endpoint = current();
    const Clock::time_point asked_at = Clock::now();
    if (ping(endpoint)) return nullptr;
    return [=, this] {
      const Clock::time_point heard_at = endpoint->heard_at;
      return heard_at < asked_at &&
             NoteSilence(*endpoint, Clock::now() - std::max(began, heard_at));
    };
  }

  bool credentials_work() const { return credentials_work_; }
  void NoteCredentialsWork() { credentials_work_ = true; }

 private:
  static constexpr std::chrono::milliseconds kFirstSilenceLimit{250};

  const ClientOptions options_;
  const std::vector<std::string_view> addresses_;  // In `options_`.
  std::atomic<bool> credentials_work_ = false;

  Mutex mutex_;
  // One for each address, and null until it is used.
  std::vector<std::shared_ptr<Endpoint>> endpoints_ FEDPRESS_GUARDED_BY(mutex_);
  std::optional<EnrolledIdentity> identity_ FEDPRESS_GUARDED_BY(mutex_);
  size_t current_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  // How much silence ends a connection. It doubles each time, so that an app whose timeouts are
  // shorter than a handshake still gets connected in the end.
  Clock::duration silence_limit_ FEDPRESS_GUARDED_BY(mutex_) = kFirstSilenceLimit;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_TRANSPORT_ENDPOINTS_H_
