#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_ASYNC_SOCKET_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_ASYNC_SOCKET_H_

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "server/system/clock.h"
#include "server/system/sockets.h"
#include "server/transport/https/tls_socket.h"

namespace fedpress {

template <typename T>
using Async = boost::asio::awaitable<T>;

// A connection for one coroutine, whose every wait for the peer has a deadline. All but Signal is
// for the thread of its context.
class AsyncSocket : public std::enable_shared_from_this<AsyncSocket> {
 public:
  // Takes over the descriptor.
  AsyncSocket(boost::asio::io_context& context, int descriptor)
      : context_(context), socket_(context, descriptor), timer_(context), tls_(descriptor) {}

  TlsSocket& tls() { return tls_; }

  // The waits from now on may last this long together. With the second, they may go on for as long
  // as each such period moves some bytes.
  void Allow(Time::duration time) {
    deadline_ = Now() + time;
    period_.reset();
  }
  void AllowWhileMoving(Time::duration period) {
    Allow(period);
    period_ = period;
    moved_.reset();
  }

  // No wait goes past this, whatever is allowed.
  void CloseAt(Time time) {
    closes_at_ = time;
    Wake();
  }

  bool is_late() const { return Now() >= std::min(deadline_, closes_at_); }

  // Waits as `io` asks. False if it is closed, or the time is up.
  Async<bool> Await(Io io) {
    if (io.outcome == Io::Outcome::kClosed) co_return false;
    if (period_ && !moved_) moved_ = BytesMoved();
    if (period_ && is_late() && BytesMoved() >= moved_.value_or(0) + kBytesThatCountAsMoving) {
      deadline_ = Now() + *period_;
      moved_ = BytesMoved();
    }
    if (is_late()) co_return false;
    co_await Sleep(io.outcome, std::min(deadline_, closes_at_));
    co_return true;
  }

  // Waits for Signal, however long. Meanwhile `watch` says what else to wait for, or that the peer
  // has hung up; that, or the time to close, requests `abandoned`.
  Async<void> AwaitSignal(std::stop_source& abandoned, const std::function<Io()>& watch) {
    while (!std::exchange(is_signalled_, false)) {
      const Io io = abandoned.stop_requested() ? Io() : watch();
      const bool is_over = io.outcome == Io::Outcome::kClosed || Now() >= closes_at_;
      if (is_over) abandoned.request_stop();
      // The signal may be stuck in the disk, and the peer had better go elsewhere meanwhile.
      const bool is_cut = Now() >= closes_at_;
      if (is_cut) ::shutdown(socket_.native_handle(), SHUT_RDWR);
      co_await Sleep(is_over ? Io::Outcome::kDone : io.outcome, is_cut ? Time::max() : closes_at_);
    }
  }

  // Thread-safe. `deliver` runs on the context's thread, before AwaitSignal returns.
  void Signal(std::function<void()> deliver) {
    boost::asio::post(context_, [this, deliver = std::move(deliver)] {
      deliver();
      is_signalled_ = true;
      Wake();
    });
  }

 private:
  static Time Now() { return std::chrono::steady_clock::now(); }
  uint64_t BytesMoved() { return BytesMovedOn(socket_.native_handle()).value_or(0); }

  // It may return early.
  Async<void> Sleep(Io::Outcome until_ready, Time until) {
    using Socket = boost::asio::posix::stream_descriptor;
    boost::system::error_code ignored;
    auto resume = boost::asio::redirect_error(boost::asio::use_awaitable, ignored);
    timer_.expires_at(until);
    if (until_ready == Io::Outcome::kDone) {
      co_await timer_.async_wait(resume);
      co_return;
    }
    timer_.async_wait([self = weak_from_this()](const boost::system::error_code& cancelled) {
      if (const auto alive = self.lock(); alive && !cancelled) alive->Wake();
    });
    const auto ready =
        until_ready == Io::Outcome::kAwaitReadable ? Socket::wait_read : Socket::wait_write;
    co_await socket_.async_wait(ready, resume);
  }

  void Wake() {
    socket_.cancel();
    timer_.cancel();
  }

  boost::asio::io_context& context_;
  boost::asio::posix::stream_descriptor socket_;
  boost::asio::steady_timer timer_;
  TlsSocket tls_;

  Time deadline_;
  Time closes_at_ = Time::max();
  std::optional<Time::duration> period_;
  std::optional<uint64_t> moved_;  // When the period began.
  bool is_signalled_ = false;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_ASYNC_SOCKET_H_
