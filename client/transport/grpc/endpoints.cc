#include "client/transport/grpc/endpoints.h"

#include <algorithm>

#include "client/transport/grpc/channel.h"
#include "proto/protocol.h"

namespace fedpress::internal {

Endpoints::Endpoints(ClientOptions options)
    : options_(std::move(options)),
      addresses_(*Address::ParseList(options_.server)),
      endpoints_(addresses_.size()) {}

std::shared_ptr<Endpoints::Endpoint> Endpoints::current() {
  const MutexLock lock(mutex_);
  std::shared_ptr<Endpoint>& endpoint = endpoints_[current_];
  if (endpoint != nullptr) return endpoint;
  auto made = std::make_shared<Endpoint>();
  made->position = current_;
  made->options = options_;
  made->options.server = addresses_[current_].ToString();
  made->channel = MakeChannel(made->options, size() > 1);
  made->stub = v1::Federation::NewStub(made->channel);
  return endpoint = std::move(made);
}

void Endpoints::MoveOnFrom(const Endpoint& unavailable) {
  const MutexLock lock(mutex_);
  if (endpoints_[current_].get() == &unavailable) current_ = (current_ + 1) % size();
}

void Endpoints::Reconnect(const Endpoint& endpoint) {
  const MutexLock lock(mutex_);
  if (endpoints_[endpoint.position].get() == &endpoint) endpoints_[endpoint.position].reset();
}

void Endpoints::NoteAnswer(Endpoint& endpoint) {
  NoteCredentialsWork();
  endpoint.heard_at = Clock::now();
  const MutexLock lock(mutex_);
  const MutexLock endpoint_lock(endpoint.mutex);
  endpoint.silence = {};
  silence_limit_ = kFirstSilenceLimit;
}

bool Endpoints::NoteSilence(Endpoint& endpoint, Clock::duration waited) {
  {
    const MutexLock lock(mutex_);
    const MutexLock endpoint_lock(endpoint.mutex);
    endpoint.silence += waited;
    if (endpoint.silence < silence_limit_) return false;
    silence_limit_ = std::min<Clock::duration>(2 * silence_limit_, kEagerPingInterval);
  }
  MoveOnFrom(endpoint);
  Reconnect(endpoint);
  return true;
}

}  // namespace fedpress::internal
