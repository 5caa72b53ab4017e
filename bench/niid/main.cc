// The parties of NIID-Bench (Li, Diao, Chen and He 2022). bench/niid.py runs them.

#include <algorithm>
#include <cstdio>
#include <exception>
#include <functional>
#include <numeric>
#include <random>
#include <stdexcept>

#include "bench/niid/lenet.h"
#include "fedpress/client.h"
#include "fedpress/safetensors.h"

namespace niid {
namespace {

constexpr size_t kParties = 10;
constexpr int kEpochs = 10;
constexpr const char* kControlPrefix = "scaffold/";

// Each class is split in Dirichlet(0.5) shares among the parties that do not have a tenth of the
// data yet, and all is drawn again until every party has ten examples.
std::vector<std::vector<size_t>> Partition(const std::vector<uint8_t>& labels, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::gamma_distribution<double> gamma(0.5);
  std::vector<std::vector<size_t>> parties;
  do {
    parties.assign(kParties, {});
    for (uint8_t label = 0; label < fashion::kClasses; ++label) {
      std::vector<size_t> members;
      for (size_t i = 0; i < labels.size(); ++i) {
        if (labels[i] == label) members.push_back(i);
      }
      std::ranges::shuffle(members, random);
      std::vector<double> cuts = {0};
      for (const std::vector<size_t>& party : parties) {
        cuts.push_back(cuts.back() + (party.size() < labels.size() / kParties ? gamma(random) : 0));
      }
      const auto cut = [&](size_t i) {
        return members.begin() +
               static_cast<ptrdiff_t>(cuts[i] / cuts.back() * static_cast<double>(members.size()));
      };
      for (size_t i = 0; i < kParties; ++i) parties[i].insert(parties[i].end(), cut(i), cut(i + 1));
    }
  } while (std::ranges::any_of(parties, [](const auto& party) { return party.size() < 10; }));
  return parties;
}

fashion::Dataset Select(const fashion::Dataset& all, const std::vector<size_t>& examples) {
  fashion::Dataset part;
  for (const size_t example : examples) {
    const auto image = std::span(all.pixels).subspan(example * fashion::kPixels, fashion::kPixels);
    part.pixels.insert(part.pixels.end(), image.begin(), image.end());
    part.labels.push_back(all.labels[example]);
  }
  return part;
}

// SCAFFOLD's option II. `own` is the party's control variate, and the model has the server's.
Training TrainWithControls(fedpress::Model& model, fedpress::Model& own,
                           const fashion::Dataset& data, uint64_t seed) {
  fedpress::Model weights;
  fedpress::Model correction;
  for (const auto& [name, tensor] : model.tensors) {
    if (name.starts_with(kControlPrefix)) continue;
    weights.tensors.emplace(name, tensor);
    const auto mine = own.tensors.try_emplace(name, tensor.type()).first->second.values<float>();
    const auto values = correction.tensors.emplace(name, model.tensors.at(kControlPrefix + name))
                            .first->second.values<float>();
    std::ranges::transform(values, mine, values.begin(), std::minus());
  }
  const Training done = Train(weights, data, kEpochs, seed, correction);
  for (auto& [name, trained] : weights.tensors) {
    const auto before = model.tensors.at(name).values<float>();
    const auto control = model.tensors.at(kControlPrefix + name).values<float>();
    const auto mine = own.tensors.at(name).values<float>();
    for (size_t i = 0; i < mine.size(); ++i) {
      const float change =
          (before[i] - trained.values<float>()[i]) / (kRate * static_cast<float>(done.steps)) -
          control[i];
      mine[i] += change;
      control[i] += change;
    }
    model.tensors.at(name) = std::move(trained);
  }
  return done;
}

void TakePart(const std::string& credentials, size_t party, uint64_t seed,
              const std::string& first_model) {
  const fashion::Dataset all = fashion::LoadTrainingSet();
  const fashion::Dataset data = Select(all, Partition(all.labels, seed).at(party));
  fedpress::ClientOptions options = *fedpress::ReadCredentials(credentials);
  options.first_model = first_model;
  fedpress::Client client = *fedpress::Client::Create(options);
  fedpress::Model control;
  while (std::optional<fedpress::Task> task = *client.NextTask()) {
    fedpress::Model weights = *task->Fetch();
    const uint64_t order = task->round() * kParties + party;
    const auto [loss, steps] = weights.tensors.rbegin()->first.starts_with(kControlPrefix)
                                   ? TrainWithControls(weights, control, data, order)
                                   : Train(weights, data, kEpochs, order);
    std::ignore =
        *task->Submit(weights, {std::ssize(data.labels), {{"loss", loss}, {"steps", steps}}});
  }
}

void Save(const fedpress::Model& model, const std::string& path) {
  const fedpress::Status written = fedpress::WriteSafetensors(model, path);
  if (!written.ok()) throw std::runtime_error(written.message());
}

// Three steps on the first images, for a test to repeat in PyTorch.
void Step(const std::string& path) {
  std::vector<size_t> batch(50);
  std::iota(batch.begin(), batch.end(), 0);
  fedpress::Model model = *fedpress::ReadSafetensors(path);
  Train(model, Select(fashion::LoadTestSet(), batch), /*epochs=*/3, /*seed=*/0);
  Save(model, path);
}

}  // namespace
}  // namespace niid

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 3 && words[0] == "new") {
    niid::Save(niid::RandomModel(std::stoull(words[2])), words[1]);
  } else if (words.size() == 5 && words[0] == "party") {
    niid::TakePart(words[1], std::stoul(words[2]), std::stoull(words[3]), words[4]);
  } else if (words.size() == 2 && words[0] == "accuracy") {
    fedpress::Model model = *fedpress::ReadSafetensors(words[1]);
    std::printf("%.2f\n", 100 * niid::Accuracy(model, fashion::LoadTestSet()));
  } else if (words.size() == 2 && words[0] == "step") {
    niid::Step(words[1]);
  } else {
    std::fputs(
        "usage: niid_bench new FILE SEED | party CREDENTIALS NUMBER SEED FIRST | accuracy FILE | "
        "step "
        "FILE\n",
        stderr);
    return 2;
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "niid_bench: %s\n", error.what());
  return 1;
}
