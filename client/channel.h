#ifndef FEDPRESS_CLIENT_CHANNEL_H_
#define FEDPRESS_CLIENT_CHANNEL_H_

#include <atomic>
#include <memory>
#include <vector>

#include <grpcpp/channel.h>

#include "fedpress/client.h"
#include "proto/federation.grpc.pb.h"

namespace fedpress::internal {

// A connection of its own to each of a client's servers, made when it is first used. Thread-safe.
class Endpoints {
 public:
  struct Endpoint {
    ClientOptions options;  // With this one server.
    std::shared_ptr<grpc::Channel> channel;
    std::unique_ptr<v1::Federation::Stub> stub;
  };

  // `options` have passed CheckConnectionOptions.
  explicit Endpoints(const ClientOptions& options);

  size_t size() const { return endpoints_.size(); }
  const Endpoint& current() const { return endpoints_[current_]; }

  // Turns to the next, unless another thread has done so already.
  void MoveOnFrom(const Endpoint& unavailable);

 private:
  std::vector<Endpoint> endpoints_;
  std::atomic<size_t> current_ = 0;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_CHANNEL_H_
