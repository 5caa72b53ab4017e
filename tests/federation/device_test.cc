// What a device needs: state across restarts, timeouts, short visits, and its own architecture.

#include <algorithm>
#include <thread>

#include "fedpress/encoded_tensor.h"
#include "fedpress/safetensors.h"
#include "server/host/job.h"
#include "server/host/start_up.h"
#include "tests/federation/federation.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::HasSubstr;

Model Zeros(int64_t size = 2000) {
  return ModelOf({{"w", MakeTensor({size}, std::vector<float>(size))}});
}

// An app with a state folder. Each Launch is a new run of it.
class Device {
 public:
  explicit Device(const Federation& job) : options(job.Options("device")) {
    options.state_dir = job.dir / "device";
    options.log = [this](LogLevel, std::string_view message) { log += message; };
  }

  Client Launch() const { return *Client::Create(options); }

  std::vector<Path> Files() const {
    std::vector<Path> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(options.state_dir)) {
      if (entry.is_regular_file() && entry.file_size() > 0) files.push_back(entry);
    }
    std::ranges::sort(files);
    return files;
  }

  ClientOptions options;
  std::string log;
};

Model WithBase() {
  Model model = Zeros(70'000);
  model.tensors.emplace("base", MakeTensor({100'000}, Gaussian(100'000, 1)));
  return model;
}

const std::string kLowTraffic =
    "clients_per_round = 1\n[compression]\nupload = 'threshold'\npatch = 'entropy'\n"
    "[[layer]]\nmatch = 'base'\nrole = 'frozen'";

TEST(StateFolder, RestartsChangeNeitherTheResultNorTheTraffic) {
  const auto run = [](bool restart) {
    const Federation job(WithBase(), kLowTraffic);
    const Device device(job);
    std::optional<Client> client = device.Launch();
    std::vector<uint64_t> bytes_down;
    for (uint32_t round = 1; round <= 6; ++round) {
      TakePart(*client, [&](Model& weights) {
        EXPECT_EQ(AsDoubles(weights.tensors.at("base")), AsDoubles(WithBase().tensors.at("base")));
        Add(Gaussian(70'000, round))(weights);
      });
      bytes_down.push_back(job.AwaitRound(round).head.record.traffic.down);
      if (!restart) continue;
      client.reset();
      client = device.Launch();
    }
    EXPECT_EQ(device.log, "");
    EXPECT_LT(bytes_down.back(), 5000);
    return std::pair(job.AwaitRound(6).head.master.sha256, bytes_down);
  };
  EXPECT_EQ(run(true), run(false));
}

// With a folder, the residual is made from the stored update when it is next needed.
TEST(StateFolder, GivesTheSameModelAsMemoryUnderEachKindOfCodec) {
  for (const std::string upload : {"quant:bits=3", "quant:zero=exact,block=auto", "quant:axis=0",
                                   "bf16", "fp16", "zstd", "entropy:bits=1", "topk"}) {
    const auto run = [&](bool has_folder) {
      const Federation job(Zeros(70'000),
                           "clients_per_round = 1\n[compression]\nupload = '" + upload + "'");
      Device device(job);
      if (!has_folder) device.options.state_dir.clear();
      std::optional<Client> client = device.Launch();
      for (uint32_t round = 1; round <= 4; ++round) {
        TakePart(*client, Add(Gaussian(70'000, round)));
        if (!has_folder || round != 2) continue;
        client.reset();
        client = device.Launch();
      }
      EXPECT_EQ(device.log, "");
      return job.AwaitRound(4).head.master.sha256;
    };
    EXPECT_EQ(run(true), run(false)) << upload;
  }
}

void FlipAByteInTheMiddleOf(const Device& device, const std::string& name) {
  const std::vector<Path> files = device.Files();
  const Path path = *std::ranges::find(files, Path(name), &Path::filename);
  const File file = *File::OpenOrCreate(path);
  std::byte middle{};
  ASSERT_OK(file.ReadAt(file_size(path) / 2, MutableBytesOf(middle)));
  ASSERT_OK(file.WriteAt(file_size(path) / 2, BytesOf(~middle)));
}

TEST(StateFolder, AFileThatIsDamagedWhileInUseGivesNoWrongValue) {
  const Federation job(Zeros(70'000), "clients_per_round = 1");
  const Device device(job);
  Client client = device.Launch();
  TakePart(client, Add({1}));
  FlipAByteInTheMiddleOf(device, "residual");
  TakePart(client, Add({1}));
  EXPECT_THAT(device.log, HasSubstr("residual, which is damaged"));

  Task task = NextTask(client);
  Model weights = *task.Fetch();
  FlipAByteInTheMiddleOf(device, "model");
  Add({1})(weights);
  EXPECT_FAILS(task.Submit(weights, {1}), "the held model is damaged");
  EXPECT_THAT(AsDoubles(task.Fetch()->tensors.at("w")), Each(2));
  EXPECT_TRUE(task.Submit(weights, {1})->accepted);
  EXPECT_THAT(AsDoubles(job.ModelAfter(3).tensors.at("w")), Each(3));
}

TEST(StateFolder, ACrashJustAfterTheReceiptDoesNotBringTheTaskBack) {
  for (const std::string upload : {"quant", "topk"}) {
    const Federation job(Zeros(70'000),
                         "clients_per_round = 2\n[compression]\nupload = '" + upload + "'");
    const Device device(job);
    std::optional<Client> client = device.Launch();
    std::optional<Task> task = NextTask(*client);
    const Model weights = *task->Fetch();
    const std::vector<Path> files = device.Files();
    const Path path = *std::ranges::find(files, Path("task"), &Path::filename);
    copy_file(path, job.dir / "task");
    ASSERT_TRUE(task->Submit(weights, {1})->accepted);
    task.reset();
    client.reset();
    copy_file(job.dir / "task", path);
    EXPECT_FALSE(device.Launch().CheckIn()->task) << upload;
  }
}

TEST(StateFolder, KeepsTheOpenTaskSoThatWorkOutlivesTheApp) {
  const Federation job(Zeros(), "clients_per_round = 1");
  const Device device(job);
  Model weights;
  {
    Client client = device.Launch();
    weights = *NextTask(client).Fetch();
    EXPECT_FAILS(Client::Create(device.options), "another client is using");
  }
  Add({2})(weights);
  Client client = device.Launch();
  Task task = NextTask(client);
  EXPECT_EQ(task.download_bytes(), 0);
  EXPECT_TRUE(task.Submit(weights, {1})->accepted);
  EXPECT_THAT(AsDoubles(job.ModelAfter(1).tensors.at("w")), Each(2));
}

TEST(StateFolder, KeepsAQuantizedModelAsItCameAndGivesTheSameValuesAgain) {
  constexpr int64_t kSize = 150'000;
  const Model first = ModelOf({{"w", MakeTensor({kSize}, Gaussian(kSize, 1))}});
  const Federation job(first, "clients_per_round = 1");
  const Device device(job);
  Model weights;
  {
    Client client = device.Launch();
    weights = *NextTask(client).Fetch();
  }
  const EncodedTensor sent = *EncodedTensor::Encode(first.tensors.at("w"), "quant");
  EXPECT_EQ(AsDoubles(weights.tensors.at("w")), AsDoubles(*sent.Decode()));
  uint64_t stored = 0;
  for (const Path& file : device.Files()) stored += file_size(file);
  EXPECT_NEAR(stored, kSize, 5000);

  Client client = device.Launch();
  Task task = NextTask(client);
  EXPECT_EQ(task.download_bytes(), 0);
  EXPECT_TRUE(SameTensors(*task.Fetch(), weights));
  EXPECT_TRUE(task.Submit(weights, {1})->accepted);
  EXPECT_TRUE(SameTensors(job.ModelAfter(1), first));
  EXPECT_EQ(device.log, "");
}

TEST(StateFolder, KeepsADownloadAsItCameEvenWhereQuantCannotCarryIt) {
  constexpr int64_t kColumns = 30'000;
  std::vector<float> extreme = Gaussian(2 * kColumns, 2);
  extreme[0] = -3e38F;
  extreme[kColumns] = 3e38F;
  const Model first = ModelOf({{"w", MakeTensor({2, kColumns}, Gaussian(2 * kColumns, 1))},
                               {"extreme", MakeTensor({2, kColumns}, extreme)}});
  const Federation job(first, "clients_per_round = 1\n[compression]\ndownload = 'quant:axis=1'");
  const Device device(job);
  Model weights;
  uint64_t downloaded = 0;
  {
    Client client = device.Launch();
    Task task = NextTask(client);
    downloaded = task.download_bytes();
    weights = *task.Fetch();
  }
  EXPECT_THAT(job.Log(), HasSubstr("\"extreme\" travels uncompressed"));
  EXPECT_EQ(AsDoubles(weights.tensors.at("extreme")), AsDoubles(first.tensors.at("extreme")));
  uint64_t stored = 0;
  for (const Path& file : device.Files()) stored += file_size(file);
  EXPECT_NEAR(stored, downloaded, 5000);

  Client client = device.Launch();
  Task task = NextTask(client);
  EXPECT_EQ(task.download_bytes(), 0);
  EXPECT_TRUE(SameTensors(*task.Fetch(), weights));
}

TEST(StateFolder, DropsAKeptTaskWhoseRoundHasClosed) {
  const Federation job(Zeros(), "clients_per_round = 2\nmin_clients = 1\ngrace = '0s'");
  const Device device(job);
  Client client = device.Launch();
  EXPECT_EQ(NextTask(client).round(), 1);
  Client other = job.Join("other");
  TakePart(other, Add({1}));
  EXPECT_EQ(NextTask(client).round(), 2);
}

TEST(StateFolder, ADeviceThatSleepsAt90PercentUploadedFinishesLater) {
  constexpr int64_t kSize = 20'000'000;  // More encoded bytes than the SDK keeps in memory.
  const Federation job(Zeros(kSize),
                       "rounds = 1\nclients_per_round = 1\n[compression]\ndownload = 'bf16'");
  Device device(job);
  {
    std::optional<Client> client;
    device.options.progress = [&](const Progress& now) {
      if (now.direction != Direction::kUpload || now.bytes_done < now.bytes_total / 10 * 9) return;
      // Until the server has what was sent, which may still be on its way.
      EXPECT_TRUE(Eventually([&] {
        return std::ranges::any_of(std::filesystem::recursive_directory_iterator(job.dir / "state"),
                                   [&](const auto& entry) {
                                     std::error_code gone;
                                     return entry.file_size(gone) == now.bytes_done;
                                   });
      }));
      client->Cancel();
    };
    client = device.Launch();
    Task task = NextTask(*client);
    Model weights = *task.Fetch();
    Add({0, 255, 51})(weights);
    EXPECT_EQ(task.Submit(weights, {1}).status().code(), StatusCode::kCancelled);
  }
  std::vector<Progress> later;
  device.options.progress = [&](const Progress& now) { later.push_back(now); };
  EXPECT_FALSE(device.Launch().NextTask()->has_value());
  ASSERT_FALSE(later.empty());
  EXPECT_GT(later.front().bytes_done, 0.9 * kSize);
  EXPECT_EQ(later.back().bytes_done, later.back().bytes_total);

  Model expected = Zeros(kSize);
  Add({0, 255, 51})(expected);
  EXPECT_TRUE(SameTensors(job.ModelAfter(1), expected));
  EXPECT_EQ(job.AwaitRound(1).head.record.traffic.up, later.back().bytes_total);
}

TEST(StateFolder, AnyDamagedFileIsDroppedWithAWarning) {
  for (size_t victim = 0; victim < 5; ++victim) {
    const Federation job(WithBase(), kLowTraffic);
    Device device(job);
    Model fetched;
    {
      Client client = device.Launch();
      TakePart(client, Add(Gaussian(70'000, 1)));
      fetched = *NextTask(client).Fetch();
    }
    ASSERT_EQ(device.Files().size(), 5);  // Frozen tensor, manifest, model, residual and task.
    const Path path = device.Files()[victim];
    ASSERT_OK(File::OpenOrCreate(path)->WriteAt(file_size(path) - 3, AsBytes("bad")));
    Client client = device.Launch();
    TakePart(client, [&](Model& weights) {
      EXPECT_EQ(AsDoubles(weights.tensors.at("base")), AsDoubles(fetched.tensors.at("base")));
      EXPECT_THAT(
          AsDoubles(weights.tensors.at("w")),
          testing::Pointwise(testing::DoubleNear(0.05), AsDoubles(fetched.tensors.at("w"))));
    });
    EXPECT_THAT(device.log, HasSubstr(path.filename().string() + ", which is damaged"));
  }
}

TEST(Device, RefusesAJobForAnotherArchitectureBeforeAnyDownload) {
  const Federation job(Zeros(), "clients_per_round = 1");
  ClientOptions options = job.Options("a");
  options.expected_tensors.emplace("w", *TensorType::Of(DType::kF32, {1000}));
  EXPECT_FAILS(Client::Create(options)->NextTask(), "another model",
               "expected F32[2000], got F32[1000]");
  options.name = "b";
  options.expected_tensors.at("w") = *TensorType::Of(DType::kF64, {2000});
  Client client = *Client::Create(options);
  TakePart(client, Add({1}));
  EXPECT_NEAR(job.AwaitRound(1).head.record.traffic.down, 2000, 100);
}

TEST(Device, ChecksInOnceAndIsToldWhenToComeBack) {
  const Federation job(Zeros(), "rounds = 1\nclients_per_round = 1\ntask_lease = '1h'");
  Client holder = job.Join("holder");
  Client visitor = job.Join("visitor");
  Task held = NextTask(holder);
  const CheckInResult busy = *visitor.CheckIn();
  EXPECT_TRUE(!busy.task && !busy.finished && busy.come_back_after >= 1s);
  EXPECT_EQ(visitor.NextTask(100ms).status().code(), StatusCode::kDeadlineExceeded);

  held.GiveBack();
  EXPECT_FAILS(held.Fetch(), "has ended");
  Task task = (*visitor.CheckIn()).task.value();
  EXPECT_TRUE(task.Submit(*task.Fetch(1min), {1}, 1min)->accepted);
  EXPECT_TRUE(Eventually([&] { return holder.CheckIn()->finished; }));
}

TEST(Device, ContinuesATransferAfterItsTimeout) {
  const Model first = ModelOf({{"w", MakeTensor({3'000'000}, Gaussian(3'000'000, 1))}});
  const Federation job(first, "[compression]\ndownload = 'none'");
  std::vector<uint64_t> done;
  ClientOptions options = job.Options("a");
  options.progress = [&](const Progress& now) {
    done.push_back(now.bytes_done);
    if (done.size() == 2) std::this_thread::sleep_for(1200ms);
  };
  Client client = *Client::Create(options);
  Task task = NextTask(client);
  EXPECT_EQ(task.Fetch(1s).status().code(), StatusCode::kDeadlineExceeded);
  EXPECT_TRUE(SameTensors(*task.Fetch(), first));
  EXPECT_TRUE(std::ranges::adjacent_find(done, std::greater_equal()) == done.end());
  EXPECT_EQ(done.back(), task.download_bytes());
}

TEST(Device, DownloadsNoFrozenTensorThatItLeavesOut) {
  const Federation job(WithBase(), kLowTraffic);
  Client client = job.Join("a");
  Task task = NextTask(client);
  Model weights = Zeros(70'000);
  ASSERT_OK(task.FetchInto(weights));
  EXPECT_TRUE(task.Submit(weights, {1})->accepted);
  EXPECT_NEAR(job.AwaitRound(1).head.record.traffic.down, 70'000, 300);
  ASSERT_OK(job.AwaitRound(1).Export(1, job.dir / "adapter", /*only_trained=*/true));
  EXPECT_TRUE(SameTensors(*ReadSafetensors(job.dir / "adapter"), Zeros(70'000)));
}

TEST(TiedWeights, TravelOnceAndStayIdentical) {
  const Tensor shared = MakeTensor({5000}, Gaussian(5000, 1));
  const std::string rules = "clients_per_round = 1\n[[layer]]\nmatch = 'head'\nsame_as = 'w'";
  for (const Model& first :
       {ModelOf({{"w", shared}}), ModelOf({{"w", shared}, {"head", shared}})}) {
    const Federation job(first, rules);
    Client client = job.Join("a");
    Task task = NextTask(client);
    EXPECT_EQ(task.tensors().at(0).name + "=" + task.tensors().at(0).same_as, "head=w");
    Model weights = *task.Fetch();
    Add(Gaussian(5000, 2))(weights);
    EXPECT_FAILS(task.Submit(weights, {1}), "\"w\"", "ties it to \"head\"");
    weights.tensors.at("head") = weights.tensors.at("w");
    weights.tensors.erase("w");
    EXPECT_TRUE(task.Submit(weights, {1})->accepted);
    const Model result = job.ModelAfter(1);
    EXPECT_EQ(AsDoubles(result.tensors.at("head")), AsDoubles(result.tensors.at("w")));
    EXPECT_NE(AsDoubles(result.tensors.at("w")), AsDoubles(shared));
    EXPECT_NEAR(job.AwaitRound(1).head.record.traffic.total(), 2 * 5000, 200);
  }
  const TestJob differing(ModelOf({{"w", shared}, {"head", MakeTensor({5000}, Gaussian(5000, 2))}}),
                          rules);
  EXPECT_FAILS(OpenJob(*differing.ReadConfig(), differing.Resources()), "cannot be tied");
}

}  // namespace
}  // namespace fedpress
