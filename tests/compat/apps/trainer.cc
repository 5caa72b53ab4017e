// A client whose training a test can predict. trainer.py is the same in Python.
//
// Usage: trainer FOLDER
// The folder has credentials.toml, and change.safetensors, which it adds in each round. It gets a
// file for each task, with the weights that the app was handed; floating ones as F32.

#include <iostream>

#include "expect.h"
#include "fedpress/client.h"
#include "fedpress/safetensors.h"

int main(int argc, char** argv) try {
  EXPECT(argc == 2);
  const std::filesystem::path folder = argv[1];
  const fedpress::Model change = *fedpress::ReadSafetensors(folder / "change.safetensors");
  const int64_t examples = std::stoi(change.metadata.at("examples"));
  fedpress::ClientOptions options = *fedpress::ReadCredentials(folder / "credentials.toml");
  options.kinds = {fedpress::TaskKind::kTrain, fedpress::TaskKind::kEvaluate};
  options.state_dir = folder / "state";
  options.log = [](fedpress::LogLevel, std::string_view text) { std::cerr << text << '\n'; };
  fedpress::Client client = *fedpress::Client::Create(std::move(options));

  while (std::optional<fedpress::Task> task = *client.NextTask()) {
    fedpress::Model weights;
    for (const fedpress::TensorInfo& info : task->tensors()) {
      const fedpress::DType dtype =
          fedpress::IsFloating(info.type.dtype()) ? fedpress::DType::kF32 : info.type.dtype();
      weights.tensors.emplace(info.name, *fedpress::TensorType::Of(dtype, info.type.shape()));
    }
    if (const fedpress::Status fetched = task->FetchInto(weights); !fetched.ok())
      throw std::runtime_error(fetched.message());
    const bool trains = task->kind() == fedpress::TaskKind::kTrain;
    const std::string file = (trains ? "train-" : "evaluate-") + std::to_string(task->round());
    EXPECT(fedpress::WriteSafetensors(weights, folder / file).ok());

    for (const auto& [name, step] : change.tensors) {
      const std::span<float> values = weights.tensors.at(name).values<float>();
      for (size_t i = 0; i < values.size(); ++i) values[i] += step.values<float>()[i];
    }
    const fedpress::Report report = {examples, {{"size", static_cast<double>(examples)}}};
    EXPECT(task->Submit(weights, report)->accepted);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
