// What the model becomes, with a real server and real clients.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "tests/federation/federation.h"

namespace fedpress {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::Pointwise;

constexpr int64_t kSize = 150'000;  // Three chunks.
const std::string kUncompressed = "\n[compression]\ndownload = 'none'\nupload = 'none'\n";

Model RandomWeights(int64_t size = kSize) {
  return ModelOf({{"w", MakeTensor({size}, Gaussian(size, 0))}});
}

TEST(Averaging, EqualsAFloat64WeightedMean) {
  const Model first = ModelOf({{"w", MakeTensor({kSize}, std::vector<float>(kSize))},
                               {"w64", MakeTensor<double>({2}, {0, 0})}});
  const Federation job(first, "clients_per_round = 3" + kUncompressed);
  const std::vector<int64_t> examples = {1, 10, 1000};
  std::vector<double> sum(kSize);
  for (int i = 0; i < 3; ++i) {
    const std::vector<float> trained = Gaussian(kSize, i);
    for (int64_t j = 0; j < kSize; ++j) sum[j] += static_cast<double>(examples[i]) * trained[j];
    Client client = job.Join(std::to_string(i));
    TakePart(
        client,
        [&](Model& model) {
          Add(trained)(model);
          model.tensors.at("w64").values<double>()[0] = 0.1 * (i + 1);
        },
        examples[i]);
  }
  std::vector<float> mean(kSize);
  std::ranges::transform(sum, mean.begin(), [](double total) { return total / 1011; });
  EXPECT_TRUE(SameTensors(
      job.ModelAfter(1),
      ModelOf(
          {{"w", MakeTensor({kSize}, mean)},
           {"w64", MakeTensor<double>({2}, {(0.1 + 10 * 0.2 + 1000 * (0.1 * 3)) / 1011, 0})}})));
}

TEST(Averaging, MixedClientsGetDifferentCodecsInOneRound) {
  const Model first = RandomWeights();
  const Federation job(first, "clients_per_round = 2");
  Client modern = job.Join("modern");
  Client plain = job.Join("plain", {"none"});
  Task small = NextTask(modern);
  Task large = NextTask(plain);
  EXPECT_EQ(small.tensors()[0].download_codec + " " + small.tensors()[0].upload_codec,
            "quant quant");
  EXPECT_EQ(large.tensors()[0].download_codec + " " + large.tensors()[0].upload_codec, "none none");
  EXPECT_NEAR(small.download_bytes(), kSize, 300);
  EXPECT_NEAR(large.download_bytes(), 4 * kSize, 300);

  const std::vector<float> step = Gaussian(kSize, 1, 0.01F);
  for (Task* task : {&small, &large}) {
    Model weights = *task->Fetch();
    EXPECT_EQ(static_cast<bool>(SameTensors(weights, first)), task == &large);
    Add(step)(weights);
    EXPECT_TRUE(task->Submit(weights, {5, {{"loss", task == &small ? 1 : 2}}})->accepted);
  }

  // The download's error is up to 0.014, and must not show here.
  Model expected = first;
  Add(step)(expected);
  EXPECT_THAT(AsDoubles(job.ModelAfter(1).tensors.at("w")),
              Pointwise(DoubleNear(1e-4), AsDoubles(expected.tensors.at("w"))));
  const RoundRecord record = job.AwaitRound(1).head.record;
  EXPECT_EQ(record.traffic.down, small.download_bytes() + large.download_bytes());
  EXPECT_EQ(record.traffic.uncompressed_total(), 4 * 4 * kSize);
  EXPECT_EQ(MeanMetrics(record.participants).at("loss"), 1.5);
}

TEST(Averaging, GivesTheSameBitsForAnyArrivalOrderAndThreadCount) {
  // In f64, where the order of a float64 sum would show.
  const Model first = ModelOf({{"w", MakeTensor({kSize}, Gaussian(kSize, 0))},
                               {"w64", FloatTensor(DType::kF64, {100}, Gaussian(100, 0))}});
  std::vector<std::vector<float>> steps(8);
  for (int i = 0; i < 8; ++i)
    steps[i] = Gaussian(1009, i, std::pow(10.0F, static_cast<float>(i - 5)));
  std::vector<int> order(8);
  std::iota(order.begin(), order.end(), 0);
  std::set<std::string> hashes;
  for (int trial = 0; trial < 20; ++trial) {
    Federation job(first, "clients_per_round = 8");
    job.server_settings += "\nthreads = " + std::to_string(1 + trial % 4);
    job.Start();
    std::ranges::shuffle(order, std::mt19937(trial));
    for (const int i : order) {
      Client client = job.Join(std::to_string(i), {i % 2 == 0 ? "quant" : "none"});
      TakePart(
          client,
          [&](Model& model) {
            Add(steps[i])(model);
            for (double& value : model.tensors.at("w64").values<double>()) value *= 1.1 + i;
          },
          7 + 100 * i);
    }
    hashes.insert(job.AwaitRound(1).head.master.sha256);
  }
  EXPECT_EQ(hashes.size(), 1);
}

Model EveryDType() {
  std::vector<float> values = Gaussian(3000, 0);
  values[0] = -0.0F;
  Model model;
  for (int number = 1; number <= static_cast<int>(DType::kF64); ++number) {
    const auto dtype = static_cast<DType>(number);
    const std::string name(NameOf(dtype));
    Tensor tensor(*TensorType::Of(dtype, {3, 1000}));
    std::ranges::generate(tensor.bytes(), [n = 0U, dtype]() mutable {
      return static_cast<std::byte>(++n * 37 % (dtype == DType::kBool ? 2 : 256));
    });
    if (IsFloating(dtype)) tensor = FloatTensor(dtype, {3, 1000}, values);
    if (dtype == DType::kF64) tensor.values<double>()[1] = 0.1;
    model.tensors.emplace(name, tensor);
    model.tensors.emplace(name + ".running_mean", tensor);
    model.tensors.emplace(name + ".empty", Tensor(*TensorType::Of(dtype, {0, 4})));
    model.tensors.emplace(name + ".scalar", Tensor(*TensorType::Of(dtype, {})));
  }
  model.tensors.emplace("fp8", Tensor(*TensorType::Named("F8_E4M3", {7}, 7)));
  return model;
}

TEST(Averaging, UntouchedWeightsLeaveTheMasterBitIdenticalInEveryDType) {
  const Model first = EveryDType();
  const Federation job(first, "clients_per_round = 2");
  Client modern = job.Join("modern");
  Client plain = job.Join("plain", {"none"});
  const auto round = [&](const std::function<void(Model&)>& train) {
    TakePart(modern, [](Model&) {}, 3);
    TakePart(plain, train, 7);
  };
  const std::string first_master = job.AwaitRound(0).head.master.sha256;
  round([](Model&) {});
  EXPECT_EQ(job.AwaitRound(1).head.master.sha256, first_master);
  EXPECT_TRUE(SameTensors(job.ModelAfter(1), first));

  // Again, from masters that the 16-bit types cannot represent.
  round([](Model& model) {
    for (auto& [name, tensor] : model.tensors) {
      if (IsFloating(tensor.type().dtype())) {
        tensor = FloatTensor(tensor.type().dtype(), tensor.type().shape(),
                             Gaussian(tensor.type().elements(), 1));
      }
    }
  });
  const std::string second_master = job.AwaitRound(2).head.master.sha256;
  EXPECT_NE(second_master, first_master);
  round([](Model&) {});
  EXPECT_EQ(job.AwaitRound(3).head.master.sha256, second_master);
}

TEST(Averaging, KeepsStepsTooSmallForBFloat16) {
  const Federation job(ModelOf({{"w", FloatTensor(DType::kBF16, {1}, {1})}}),
                       "clients_per_round = 1");
  Client client = job.Join("a");
  for (int round = 1; round <= 8; ++round) {
    Task task = NextTask(client);
    Model weights = ModelOf({{"w", MakeTensor<float>({1}, {0})}});
    ASSERT_OK(task.FetchInto(weights));
    Add({0x1p-10F})(weights);
    EXPECT_TRUE(task.Submit(weights, {1})->accepted);
  }
  EXPECT_THAT(AsDoubles(job.ModelAfter(1).tensors.at("w")), ElementsAre(1));
  EXPECT_THAT(AsDoubles(job.ModelAfter(8).tensors.at("w")), ElementsAre(1 + 0x1p-7));
}

TEST(Averaging, TakesTheMeanOfFloatBuffersAndTheMaximumOfIntegers) {
  const auto model = [](float variance, int64_t count) {
    return ModelOf({{"bn.running_var", MakeTensor({2000}, std::vector(2000, variance))},
                    {"bn.num_batches_tracked", MakeTensor<int64_t>({}, {count})}});
  };
  const Federation job(model(1, 0), "clients_per_round = 2");
  Client a = job.Join("a");
  Client b = job.Join("b");
  TakePart(a, [&](Model& weights) { weights = model(0, 13); }, 3);
  TakePart(b, [&](Model& weights) { weights = model(0.5, 10); }, 1);
  EXPECT_TRUE(SameTensors(job.ModelAfter(1), model(0.125, 13)));
  constexpr int64_t kBeyondDouble = (int64_t{1} << 53) + 1;
  TakePart(a, [&](Model& weights) { weights = model(0, 14); });
  TakePart(b, [&](Model& weights) { weights = model(0, kBeyondDouble); });
  EXPECT_TRUE(SameTensors(job.ModelAfter(2), model(0, kBeyondDouble)));
}

TEST(Averaging, Passes64MiBInOneTensorExactly) {
  constexpr int64_t kElements = int64_t{16} << 20;
  Model expected = ModelOf({{"w", Tensor(*TensorType::Of(DType::kF32, {4096, 4096}))}});
  const std::span<float> values = expected.tensors.at("w").values<float>();
  std::iota(values.begin(), values.end(), -kElements / 2);
  const Federation job(expected, "clients_per_round = 1" + kUncompressed);
  Client client = job.Join("a");
  TakePart(client, [&](Model& weights) {
    EXPECT_TRUE(SameTensors(weights, expected));
    Add({1, 2, 3})(weights);
  });
  Add({1, 2, 3})(expected);
  EXPECT_TRUE(SameTensors(job.ModelAfter(1), expected));
}

TEST(ErrorFeedback, DeliversStepsFarBelowTheQuantizationStep) {
  // The step is 1/255 = 0.0039, so without a residual 0.001 would be rounded to 0 in every round.
  std::vector<float> step(2000, 0.001F);
  step[0] = 0;
  step[1] = 1;
  const Federation job(ModelOf({{"w", MakeTensor({2000}, std::vector<float>(2000))}}),
                       "clients_per_round = 1");
  Client client = job.Join("a");
  for (int round = 1; round <= 20; ++round) TakePart(client, Add(step));
  const std::vector<double> result = AsDoubles(job.ModelAfter(20).tensors.at("w"));
  EXPECT_THAT(std::vector(result.begin() + 2, result.end()), Each(DoubleNear(0.02, 0.0021)));
}

}  // namespace
}  // namespace fedpress
