#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_EXCHANGE_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_EXCHANGE_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>
#include <utility>

#include <google/protobuf/message.h>

#include "server/transport/federation.h"
#include "server/transport/https/http_message.h"
#include "server/transport/https/sign_in.h"

namespace fedpress {

class Exchange;

struct Route {
  enum class Access : uint8_t {
    kAnyone,
    kWaiting,  // A client that wants a task.
    kWorking,  // A client that has one.
    kSending,  // The same, with part of its update.
    kAdmin,
  };

  std::string_view method;
  std::string_view path;  // All that start with it, if it ends in a slash.
  std::string_view what;  // For the log.
  Access access = Access::kAnyone;
  std::function<void(Exchange&)> answer;
  // With kSending: the task's token, which is known before the body.
  std::function<std::string(const Exchange&)> token;
};

// One request to the door: it finds out who is calling, hands the request to its route, and puts
// the answer in the form of the Connect protocol.
class Exchange final : public HttpExchange,
                       Transfer,
                       public std::enable_shared_from_this<Exchange> {
 public:
  // All but `head` must outlive this.
  Exchange(RequestHead head, const Route& route, Admission& admission, SignIn& sign_in)
      : head_(std::move(head)), route_(route), admission_(admission), sign_in_(sign_in) {}
  ~Exchange() override { LeaveQueue(); }

  size_t body_limit() const override;
  void AwaitRoom(uint64_t bytes, const std::stop_token& abandoned, GoOn go_on) override;
  void Answer(Buffer body, const std::stop_token& abandoned, Respond respond) override;

  // For the route.

  const RequestHead& head() const { return head_; }
  std::string_view rest_of_path() const {
    return std::string_view(head_.path).substr(route_.path.size());
  }
  Call& call() { return call_.value(); }  // Unless the route is for anyone.
  ByteView body() const { return body_.bytes(); }

  // Answers a Connect call. `handle` is as those of federation.h, without the Call.
  template <typename Request, typename Response>
  void AnswerUnary(const std::function<void(const Request&, Response&, const Unary&)>& handle) {
    const auto messages = std::make_shared<std::pair<Request, Response>>();
    if (!TakeMessage(messages->first)) return;
    handle(messages->first, messages->second,
           {Patience(), abandoned_, [self = shared_from_this(), messages](const Status& status) {
              self->End(status, messages->second);
            }});
  }

  // One of these ends the exchange. The first sends `message`, or the server's verdict on the call.
  // The second is for a request that is wrong as HTTP, which may be a proxy's doing, and so carries
  // no verdict. `code` is Connect's.
  void End(const Status& status, const google::protobuf::Message& message);
  void Reject(int http_status, std::string_view code, const std::string& why);
  void Send(HttpResponse response);

  // The connection may stay, even if it is past the limit.
  void SpareConnection() { admission_.listener().Spare(head_.link); }

 private:
  std::optional<HttpResponse> Admit();
  bool TakeMessage(google::protobuf::Message& message);
  bool WantsJson() const;
  Milliseconds Patience() const;
  HttpResponse Finished(HttpResponse response) const;
  void LeaveQueue();

  void OnAdmitted() override { std::exchange(go_on_, nullptr)(std::nullopt); }
  void OnMoving() override;
  bool IsWaitingForServer() const override { return has_body_; }
  bool IsRevoked() const override { return !call_.value().admitted().ok(); }
  bool HasLostJob() const override { return call_.value().has_lost_job(); }

  const RequestHead head_;
  const Route& route_;
  Admission& admission_;
  SignIn& sign_in_;

  std::optional<Call> call_;
  Buffer body_;
  std::atomic<bool> has_body_ = false;
  bool is_queued_ = false;
  GoOn go_on_;
  std::optional<std::stop_callback<std::function<void()>>> on_abandoned_;
  std::stop_token abandoned_;
  Respond respond_;
};

// A Connect error that is no verdict of the server's.
HttpResponse Rejection(int http_status, std::string_view code, const std::string& why);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_EXCHANGE_H_
