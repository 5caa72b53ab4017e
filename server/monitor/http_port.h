// The monitor's connections. An HTTP library gives each a thread from the moment that it connects,
// so a few silent peers would lock everyone else out. Here one thread moves all bytes and waits for
// nobody, and the library sees only whole requests.

#ifndef FEDPRESS_SERVER_MONITOR_HTTP_PORT_H_
#define FEDPRESS_SERVER_MONITOR_HTTP_PORT_H_

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "core/mutex.h"
#include "server/system/sockets.h"

namespace fedpress {

// Answers one request, which has no body, on each connection. When it has SpareConnections() of
// them, a new one takes the place of an old one.
class HttpPort {
 public:
  struct Handler {
    // From the bytes of a request to those of its response.
    std::function<std::string(const std::string& request)> answer;

    // Each worker is a thread, so a slow answer holds up only the requests for the same worker.
    size_t workers = 1;
    std::function<size_t(std::string_view request)> worker_of;
  };

  static Result<std::unique_ptr<HttpPort>> Open(const Address& address, Handler handler);
  ~HttpPort();

  uint16_t port() const { return sockets_.addresses().front().port; }

 private:
  struct Exchange;

  HttpPort(ListeningSockets sockets, int wake_event, Handler handler);

  void MoveBytes(const std::stop_token& stop);
  void AwaitEvents();
  void RunWorker(size_t worker, const std::stop_token& stop);

  void Accept(int socket) FEDPRESS_REQUIRES(mutex_);
  void MakeRoom() FEDPRESS_REQUIRES(mutex_);
  void Receive(Exchange& exchange) FEDPRESS_REQUIRES(mutex_);

  const ListeningSockets sockets_;
  const int wake_event_;  // An eventfd, which wakes the thread that moves bytes.
  const Handler handler_;
  const size_t max_connections_;

  Mutex mutex_;
  std::condition_variable has_request_;
  std::list<std::shared_ptr<Exchange>> exchanges_ FEDPRESS_GUARDED_BY(mutex_);  // Oldest first.

  std::vector<std::jthread> threads_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_MONITOR_HTTP_PORT_H_
