// An edge app: it trains on its own shard of Fashion-MNIST until the job is finished.
//
// Dereferencing a failed Result throws with its message, which suits a program this small.

#include "fedpress/client.h"

#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "dataset.h"
#include "network.h"

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() < 4) {
    std::cerr
        << "usage: fashion_client CREDENTIALS SHARD SHARDS SEED [FIRST.safetensors] [CODEC]...\n";
    return 2;
  }
  const fashion::Dataset data = fashion::LoadShard(std::stoi(arguments[1]), std::stoi(arguments[2]),
                                                   std::stoull(arguments[3]));

  fedpress::ClientOptions options = *fedpress::ReadCredentials(arguments[0]);
  auto next = arguments.begin() + 4;
  if (next != arguments.end() && next->ends_with(".safetensors")) options.first_model = *next++;
  options.codecs.assign(next, arguments.end());
  options.kinds = {fedpress::TaskKind::kTrain, fedpress::TaskKind::kEvaluate};
  options.log = [](fedpress::LogLevel, std::string_view message) { std::cerr << message << '\n'; };
  fedpress::Client client = *fedpress::Client::Create(options);

  while (std::optional<fedpress::Task> task = *client.NextTask()) {
    fedpress::Model weights = *task->Fetch();
    if (task->kind() == fedpress::TaskKind::kEvaluate) {
      static const fashion::Dataset test_set = fashion::LoadTestSet();
      const double accuracy = fashion::Accuracy(weights, test_set);
      *task->Submit({.examples = std::ssize(test_set.labels), .metrics = {{"accuracy", accuracy}}});
      continue;
    }
    const auto rate = static_cast<float>(*task->config().Number("learning_rate"));
    const fedpress::Result<double> mu = task->config().Number("mu");  // Under fedprox.
    const double loss = fashion::TrainEpoch(weights, data, rate, task->round(),
                                            mu.ok() ? static_cast<float>(*mu) : 0);
    const fedpress::Receipt receipt =
        *task->Submit(weights, {.examples = std::ssize(data.labels), .metrics = {{"loss", loss}}});
    if (!receipt.accepted) std::cerr << "round " << task->round() << ": " << receipt.reason << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "fashion_client: " << error.what() << '\n';
  return 1;
}
