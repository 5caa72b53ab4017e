#ifndef FEDPRESS_SERVER_TRANSPORT_GRPC_ROOT_LINK_H_
#define FEDPRESS_SERVER_TRANSPORT_GRPC_ROOT_LINK_H_

#include <chrono>
#include <cstdint>
#include <stop_token>
#include <string>
#include <vector>

#include "client/transport/grpc/grpc_transport.h"
#include "compression/flatbuffer.h"
#include "server/relay/root.h"

namespace fedpress {

// The root over gRPC, at whichever of its addresses answers.
class RootLink final : public Root {
 public:
  explicit RootLink(const ClientOptions& options) : name_(options.name), transport_(options) {}

  Result<schema::SyncResponseT> Sync(const schema::SyncRequestT& request,
                                     const std::stop_token& stop) override;
  Result<uint64_t> Listen(uint64_t generation, const std::stop_token& stop) override;
  Result<std::string> Read(const std::string& path, uint64_t offset,
                           const std::stop_token& stop) override;
  Result<std::vector<uint64_t>> Settle(uint64_t version, std::vector<std::string> names,
                                       const std::stop_token& stop) override;
  Status Send(const PartialSum& sum, const std::stop_token& stop) override;

  internal::GrpcTransport& transport() { return transport_; }

 private:
  Result<std::string> Call(v1::RelayRequest::Kind kind, std::string body,
                           std::chrono::seconds patience, const std::stop_token& stop);

  const std::string name_;
  internal::GrpcTransport transport_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_GRPC_ROOT_LINK_H_
