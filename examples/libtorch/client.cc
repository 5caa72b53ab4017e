// An edge app that trains the demo's classifier with LibTorch. The SDK borrows the module's own
// tensors, so there is no second copy of the model.
//
// usage: torch_client CREDENTIALS STATE_DIR SHARD SHARDS

#include <exception>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>

#include <torch/torch.h>

#include "curl_http.h"
#include "dataset.h"
#include "fedpress/c_api.h"

namespace {

constexpr int64_t kBatch = 64;

void Check(fedpress_code code) {
  if (code != FEDPRESS_OK) throw std::runtime_error(fedpress_last_error());
}

// Owns the handle that make(arguments..., &handle) gives.
template <typename Handle, typename Make, typename... Arguments>
auto Own(void (*free)(Handle*), Make make, Arguments... arguments) {
  Handle* handle = nullptr;
  Check(make(arguments..., &handle));
  return std::unique_ptr<Handle, decltype(free)>(handle, free);
}

// Its parameters have the names of the job's tensors, such as "hidden.weight".
struct Classifier : torch::nn::Module {
  torch::Tensor Scores(const torch::Tensor& images) { return output(torch::relu(hidden(images))); }

  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(fashion::kPixels, 200));
  torch::nn::Linear output = register_module("output", torch::nn::Linear(200, fashion::kClasses));
};

// The module must keep its storage for as long as `model` is used, so it may not be moved with
// to(). An optimizer's steps are in place.
void Borrow(const torch::nn::Module& module, fedpress_model* model) {
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& named : tensors) {
      const torch::Tensor& tensor = named.value();
      const bool is_count = tensor.dtype() == torch::kInt64;  // As in BatchNorm.
      TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous() &&
                      (is_count || tensor.dtype() == torch::kFloat32),
                  "cannot borrow ", named.key());
      Check(fedpress_model_add(model, named.key().c_str(), is_count ? "I64" : "F32",
                               tensor.sizes().data(), tensor.dim(), tensor.data_ptr(),
                               tensor.nbytes()));
    }
  }
}

// One epoch of SGD, or less if the round closes. Returns the mean loss.
double Train(Classifier& classifier, fashion::Dataset& data, const fedpress_task* task) {
  double rate = 0;
  Check(fedpress_task_config_number(task, "learning_rate", &rate));
  const int64_t count = std::ssize(data.labels);
  const auto pixels = torch::from_blob(data.pixels.data(), {count, fashion::kPixels}, torch::kByte);
  const auto labels = torch::from_blob(data.labels.data(), {count}, torch::kByte);
  torch::optim::SGD optimizer(classifier.parameters(), rate);
  double total = 0;
  for (const torch::Tensor& batch : torch::randperm(count).split(kBatch)) {
    if (fedpress_task_cancelled(task)) break;
    const torch::Tensor scores = classifier.Scores(pixels.index({batch}) / 255.0);
    const torch::Tensor loss = torch::nn::functional::cross_entropy(
        scores, labels.index({batch}).to(torch::kInt64),
        torch::nn::functional::CrossEntropyFuncOptions().reduction(torch::kSum));
    optimizer.zero_grad();
    (loss / kBatch).backward();
    optimizer.step();
    total += loss.item<double>();
  }
  return total / static_cast<double>(count);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) throw std::runtime_error("expected CREDENTIALS STATE_DIR SHARD SHARDS");
  fashion::Dataset data = fashion::LoadShard(std::stoi(argv[3]), std::stoi(argv[4]), /*seed=*/1);
  Classifier classifier;
  const auto weights = Own(fedpress_model_free, fedpress_model_new);
  Borrow(classifier, weights.get());

  const auto options = Own(fedpress_options_free, fedpress_options_from_file, argv[1]);
  Check(fedpress_options_set_state_dir(options.get(), argv[2]));
  Check(fedpress_options_expect(options.get(), weights.get()));
  const std::unique_ptr<CurlHttp, decltype(&FreeCurlHttp)> http(LendCurlHttp(options.get()),
                                                                FreeCurlHttp);
  const auto client = Own(fedpress_client_free, fedpress_client_new, options.get());

  while (const auto task = Own(fedpress_task_free, fedpress_client_next_task, client.get(),
                               FEDPRESS_NO_TIMEOUT)) {
    Check(fedpress_task_fetch(task.get(), weights.get(), FEDPRESS_NO_TIMEOUT));
    const double loss = Train(classifier, data, task.get());
    Check(fedpress_task_set_metric(task.get(), "loss", loss));
    bool accepted = false;
    Check(fedpress_task_submit(task.get(), weights.get(), std::ssize(data.labels),
                               FEDPRESS_NO_TIMEOUT, &accepted));
    std::cout << "round " << fedpress_task_round(task.get()) << ": loss " << loss
              << (accepted ? "" : ", too late") << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "torch_client: " << error.what() << '\n';
  return 1;
}
