#include "server/system/hook_channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include <nlohmann/json.hpp>

#include "core/errors.h"

namespace fedpress {

// Moves what can be moved in each direction, and waits a moment if nothing can.
Status HookChannel::Exchange() {
  constexpr int kPatienceMs = 20;
  const ssize_t sent = unsent_.empty() ? 0
                                       : ::send(socket_, unsent_.data(), unsent_.size(),
                                                MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent > 0) unsent_.erase(0, static_cast<size_t>(sent));
  pollfd wanted{socket_, static_cast<int16_t>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT)};
  ::poll(&wanted, 1, kPatienceMs);
  std::array<char, 16384> buffer{};
  const ssize_t count = ::recv(socket_, buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count > 0) received_.append(buffer.data(), static_cast<size_t>(count));
  const bool is_open = count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
  return is_open ? Status() : Cancelled("the process with the hooks has gone");
}

Result<nlohmann::json> HookChannel::Call(const std::string& hook, nlohmann::json arguments,
                                         const std::function<bool()>& keep_waiting) {
  using Json = nlohmann::json;
  const Json call = {{"id", ++calls_}, {"hook", hook}, {"arguments", std::move(arguments)}};
  unsent_ += call.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
  while (keep_waiting()) {
    RETURN_IF_ERROR(Exchange());
    for (size_t end = received_.find('\n'); end != std::string::npos; end = received_.find('\n')) {
      Json reply = Json::parse(received_.substr(0, end), nullptr, /*allow_exceptions=*/false);
      received_.erase(0, end + 1);
      if (!reply.is_object()) return Cancelled("the reply of {} is not JSON", hook);
      if (reply["id"] == calls_) return std::move(reply["result"]);
    }
  }
  return Cancelled("the job is closing");
}

Status HookChannel::Refuse(const Status& why, const std::function<bool()>& keep_waiting) {
  std::ignore = Call("refuse", {{"message", why.message()}}, keep_waiting);
  return Cancelled("{}", why.message());
}

}  // namespace fedpress
