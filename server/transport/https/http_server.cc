#include "server/transport/https/http_server.h"

#include <csignal>
#include <exception>
#include <thread>
#include <unordered_set>
#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>

#include "server/transport/https/http_connection.h"

namespace fedpress {

// A connection stays on one thread, and so needs no lock.
struct HttpServer::Loop {
  void Run() {
    sigset_t broken_pipe;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken_pipe, nullptr);
    context.run();
  }

  Async<void> Serve(const HttpServer& server, Link link, int descriptor) {
    HttpConnection connection(std::make_shared<AsyncSocket>(context, descriptor), std::move(link),
                              server.config_, server.handler_);
    if (is_closing) co_return;
    connections.insert(&connection);
    co_await connection.Run(server.tls_);
    connections.erase(&connection);
  }

  boost::asio::io_context context{1};
  boost::asio::executor_work_guard<boost::asio::io_context::executor_type> work{
      context.get_executor()};
  std::unordered_set<HttpConnection*> connections;
  bool is_closing = false;
  std::jthread thread{[this] { Run(); }};
};

HttpServer::HttpServer(const HostConfig& config, const LiveTlsContext* tls, HttpHandler& handler)
    : config_(config), tls_(tls), handler_(handler) {
  while (loops_.size() < ThreadsFor(config)) loops_.push_back(std::make_unique<Loop>());
}

HttpServer::~HttpServer() {
  BeginClosing({});
  AwaitClosed();
}

void HttpServer::Accept(const Link& link, int descriptor) {
  Loop& loop = *loops_[accepted_++ % loops_.size()];
  boost::asio::co_spawn(loop.context, loop.Serve(*this, link, descriptor),
                        [](const std::exception_ptr& thrown) {
                          if (thrown) std::rethrow_exception(thrown);
                        });
}

void HttpServer::BeginClosing(Time deadline) {
  for (const std::unique_ptr<Loop>& loop : loops_) {
    boost::asio::post(loop->context, [&loop = *loop, deadline] {
      loop.is_closing = true;
      for (HttpConnection* connection : loop.connections) connection->BeginClosing(deadline);
      loop.work.reset();
    });
  }
}

void HttpServer::AwaitClosed() {
  for (const std::unique_ptr<Loop>& loop : loops_) loop->thread = {};
}

}  // namespace fedpress
