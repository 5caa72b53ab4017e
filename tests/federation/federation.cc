#include "tests/federation/federation.h"

#include <cstdlib>

#include "server/api/client_api.h"
#include "server/host/start_up.h"

namespace fedpress {

Federation::Federation(const Model& model, std::string settings)
    : TestJob(model, std::move(settings)) {
  server_settings += "\nhttps = '127.0.0.1:0'";
  Start();
}

void Federation::Start() {
  server_.reset();
  const JobConfig config = *ReadConfig();
  pools = std::make_shared<ThreadPools>(config.threads);
  server_ = *Server::Start(config, {log, *pools});
  const std::string grpc = server_->address().ToString();
  const std::string https = server_->address(Door::kHttps).ToString();
  server_settings = "listen = '" + grpc + "'\nhttps = '" + https + "'";
  url_ = "http://" + https;
  address_ = std::getenv("FEDPRESS_TEST_OVER_HTTP") != nullptr ? url_ : grpc;
}

ClientOptions Federation::Options(const std::string& name, std::vector<std::string> codecs) const {
  return {.server = address_, .insecure = true, .name = name, .codecs = std::move(codecs)};
}

Client Federation::Join(const std::string& name, std::vector<std::string> codecs) const {
  return *Client::Create(Options(name, std::move(codecs)));
}

Model ModelOf(std::vector<std::pair<std::string, Tensor>> tensors) {
  Model model;
  for (auto& [name, tensor] : tensors) model.tensors.emplace(name, std::move(tensor));
  return model;
}

Task NextTask(Client& client) { return (*client.NextTask()).value(); }

void TakePart(Client& client, const std::function<void(Model&)>& train, int64_t examples) {
  Task task = NextTask(client);
  Model weights = *task.Fetch();
  train(weights);
  const Receipt receipt = *task.Submit(weights, {examples});
  EXPECT_TRUE(receipt.accepted) << receipt.reason;
}

std::function<void(Model&)> Add(std::vector<float> step) {
  return [step = std::move(step)](Model& model) {
    const std::span<float> weights = model.tensors.at("w").values<float>();
    for (size_t i = 0; i < weights.size(); ++i) weights[i] += step[i % step.size()];
  };
}

}  // namespace fedpress
