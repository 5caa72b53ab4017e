#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTP_SERVER_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTP_SERVER_H_

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "server/config/host_config.h"
#include "server/transport/https/http_message.h"
#include "server/transport/https/tls_socket.h"

namespace fedpress {

// HTTP/1.1 on a few threads, however many connections wait. Boost.Beast parses, and Asio waits.
// Thread-safe.
class HttpServer {
 public:
  // Each thread takes three, of the few that the server keeps for itself.
  static size_t DescriptorsFor(const HostConfig& config) { return 3 * ThreadsFor(config); }

  // `tls` is null for plain HTTP. All must outlive this.
  HttpServer(const HostConfig& config, const LiveTlsContext* tls, HttpHandler& handler);
  ~HttpServer();

  // Takes over the descriptor.
  void Accept(const Link& link, int descriptor);

  // Idle connections close at once. The others finish their request, until `deadline`.
  void BeginClosing(Time deadline);
  void AwaitClosed();

 private:
  struct Loop;

  static size_t ThreadsFor(const HostConfig& config) { return std::min<size_t>(config.threads, 8); }

  const HostConfig& config_;
  const LiveTlsContext* const tls_;
  HttpHandler& handler_;
  std::vector<std::unique_ptr<Loop>> loops_;
  std::atomic<size_t> accepted_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_HTTP_SERVER_H_
