// A baseline for the server's cost: plain gRPC. The server sends each client so many bytes, takes
// as many back, and writes and syncs them. It checks, decodes and adds nothing.

#include <algorithm>
#include <atomic>
#include <barrier>
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <CLI/CLI.hpp>
#include <absl/synchronization/mutex.h>
#include <fmt/core.h>
#include <grpcpp/grpcpp.h>

#include "compression/frame.h"
#include "core/file.h"
#include "proto/federation.grpc.pb.h"

namespace fedpress {
namespace {

struct Errand {
  template <typename Message>
  void Send(auto& stream) const {
    Message message;
    for (size_t left = bytes; left > 0; left -= message.frame().size()) {
      message.mutable_frame()->resize(std::min(left, kMaxFrameBytes));
      stream.Write(message);
    }
  }

  size_t clients = 0;
  size_t rounds = 0;
  size_t bytes = 0;
  bool tls = false;
};

// Of a job that `fedpress init` made in this folder.
std::string Pem(const std::string& name) { return *ReadFile("tls/" + name, 1 << 20); }

class Sink final : public v1::Federation::Service {
 public:
  explicit Sink(const Errand& errand) : errand_(errand) {}

  grpc::Status Download(grpc::ServerContext* /*context*/, const v1::DownloadRequest* /*request*/,
                        grpc::ServerWriter<v1::DownloadResponse>* stream) override {
    errand_.Send<v1::DownloadResponse>(*stream);
    return grpc::Status::OK;
  }

  grpc::Status Upload(
      grpc::ServerContext* /*context*/,
      grpc::ServerReaderWriter<v1::UploadResponse, v1::UploadRequest>* stream) override {
    const File file = *File::CreateUnnamed(".");
    size_t size = 0;
    for (v1::UploadRequest request; stream->Read(&request); size += request.frame().size()) {
      if (!file.WriteAt(size, AsBytes(request.frame())).ok()) return grpc::Status::CANCELLED;
    }
    if (size != errand_.bytes || !file.Sync().ok()) return grpc::Status::CANCELLED;
    if (const size_t done = ++updates_; done % errand_.clients == 0)
      fmt::print(stderr, "round {}/{}\n", done / errand_.clients, errand_.rounds);
    return grpc::Status::OK;
  }

 private:
  const Errand errand_;
  std::atomic<size_t> updates_ = 0;
};

void Serve(const Errand& errand) {
  grpc::SslServerCredentialsOptions tls;
  tls.pem_key_cert_pairs.push_back({Pem("server.key"), Pem("server.crt")});
  Sink sink(errand);
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(
      "127.0.0.1:0",
      errand.tls ? grpc::SslServerCredentials(tls) : grpc::InsecureServerCredentials(), &port);
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, static_cast<int>(errand.clients));
  builder.RegisterService(&sink);
  const auto server = builder.BuildAndStart();
  fmt::print(stderr, "listening on 127.0.0.1:{}\n", port);
  server->Wait();
}

void TakePart(const Errand& errand, const std::string& server, std::barrier<>& round_end) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  v1::Federation::Stub stub(grpc::CreateCustomChannel(
      server,
      errand.tls ? grpc::SslCredentials({Pem("ca.crt")}) : grpc::InsecureChannelCredentials(),
      arguments));
  for (size_t round = 0; round < errand.rounds; ++round, round_end.arrive_and_wait()) {
    grpc::ClientContext down;
    const auto download = stub.Download(&down, {});
    for (v1::DownloadResponse response; download->Read(&response);) {
    }
    grpc::ClientContext up;
    const auto upload = stub.Upload(&up);
    errand.Send<v1::UploadRequest>(*upload);
    upload->WritesDone();
    if (!download->Finish().ok() || !upload->Finish().ok())
      throw std::runtime_error("a transfer has failed");
  }
}

}  // namespace
}  // namespace fedpress

int main(int argc, char** argv) try {
  CLI::App app("A bare gRPC server, or with --dial its clients");
  fedpress::Errand errand;
  std::string server;
  app.add_option("CLIENTS", errand.clients)->required();
  app.add_option("ROUNDS", errand.rounds)->required();
  app.add_option("BYTES", errand.bytes)->required();
  app.add_flag("--tls", errand.tls);
  app.add_option("--dial", server);
  CLI11_PARSE(app, argc, argv);
  // Debian builds gRPC's locks with a checker, through which all threads would pass in turn.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  if (server.empty()) {
    fedpress::Serve(errand);
    return 0;
  }
  std::barrier round_end(static_cast<ptrdiff_t>(errand.clients));
  std::vector<std::jthread> clients(errand.clients);
  for (std::jthread& client : clients)
    client = std::jthread([&] { fedpress::TakePart(errand, server, round_end); });
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "bare_grpc: %s\n", error.what());
  return 1;
}
