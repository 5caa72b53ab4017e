#include "client/transport/http/round_trip.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "core/errors.h"
#include "core/mutex.h"

namespace fedpress::internal {
namespace {

// The client may keep it long after the SDK has stopped waiting.
class PendingCall final : public HttpCall {
 public:
  PendingCall(HttpRequest request, size_t most_bytes, std::string room)
      : request_(std::move(request)), most_bytes_(most_bytes), reply_{.body = std::move(room)} {}

  const HttpRequest& request() const override { return request_; }
  bool cancelled() const override { return is_cancelled_; }

  void SetHead(int status, HttpHeaders headers) override {
    const MutexLock lock(mutex_);
    if (is_over_) return;
    reply_.status = status;
    reply_.headers = std::move(headers);
  }

  bool AddBody(std::string_view bytes) override {
    MutexLock lock(mutex_);
    if (is_over_) return false;
    if (bytes.size() <= most_bytes_ - reply_.body.size()) {
      reply_.body += bytes;
      return true;
    }
    lock.Unlock();
    End(Unavailable("the response has more than {} bytes", most_bytes_));
    return false;
  }

  void Finish(Status outcome) override {
    OnCancel(nullptr);
    End(std::move(outcome));
  }

  void OnCancel(std::function<void()> abort) override {
    const std::scoped_lock lock(abort_mutex_);
    abort_ = std::move(abort);
    if (is_cancelled_ && abort_) std::exchange(abort_, nullptr)();
  }

  void Cancel() {
    End(Cancelled("the client was cancelled"));
    const std::scoped_lock lock(abort_mutex_);
    is_cancelled_ = true;
    if (abort_) std::exchange(abort_, nullptr)();
  }

  HttpReply Await() {
    MutexLock lock(mutex_);
    lock.Await(ended_, [this]() FEDPRESS_REQUIRES(mutex_) { return is_over_; });
    return std::move(reply_);
  }

 private:
  void End(Status outcome) {
    const MutexLock lock(mutex_);
    if (std::exchange(is_over_, true)) return;
    reply_.failure = std::move(outcome);
    ended_.notify_all();
  }

  const HttpRequest request_;
  const size_t most_bytes_;

  Mutex mutex_;
  ConditionVariable ended_;
  HttpReply reply_ FEDPRESS_GUARDED_BY(mutex_);
  bool is_over_ FEDPRESS_GUARDED_BY(mutex_) = false;

  // Held while `abort_` runs, so that Finish waits for that. It is recursive, since aborting a
  // request may well finish it.
  std::recursive_mutex abort_mutex_;
  std::function<void()> abort_;
  std::atomic<bool> is_cancelled_ = false;
};

}  // namespace

HttpReply RoundTrip(const HttpClient& client, HttpRequest request, size_t most_bytes,
                    const std::stop_token& stop, std::string room) {
  room.clear();
  const auto call = std::make_shared<PendingCall>(std::move(request), most_bytes, std::move(room));
  const std::stop_callback on_stop(stop, [&] { call->Cancel(); });
  if (!call->cancelled()) {
    client({call.get(), [call](HttpCall* /*same*/) {
              call->Finish(Unavailable("the HTTP client has dropped the call"));
            }});
  }
  return call->Await();
}

}  // namespace fedpress::internal
