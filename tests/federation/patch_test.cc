// Patches, frozen tensors and plug-ins, with a real server and real clients.

#include <algorithm>
#include <cmath>

#include "client/session/held_model.h"
#include "compression/chunking.h"
#include "tests/federation/federation.h"
#include "tests/federation/wrapped_sign_codec.h"

namespace fedpress {
namespace {

constexpr int64_t kElements = 70'000;

Model First() {
  return ModelOf({{"bias", MakeTensor({10}, Gaussian(10, 0))},
                  {"w", MakeTensor({kElements}, Gaussian(kElements, 0))}});
}

std::string Patched(const std::string& download, const std::string& patch = "entropy:bits=0.5") {
  return "rounds = 1000\nclients_per_round = 1\n[compression]\nupload = 'none'\ndownload = " +
         download + "\npatch = '" + patch + "'";
}

double Distance(const Model& a, const Model& b) {
  const std::vector<double> xs = AsDoubles(a.tensors.at("w"));
  const std::vector<double> ys = AsDoubles(b.tensors.at("w"));
  double largest = 0;
  for (size_t i = 0; i < xs.size(); ++i) largest = std::max(largest, std::abs(xs[i] - ys[i]));
  return largest;
}

struct Visit {
  Model weights;  // As fetched.
  uint64_t bytes;
};

// Takes part in the next round, with a random step.
Visit Train(Client& client, float deviation = 0.01F) {
  Task task = NextTask(client);
  Visit visit{*task.Fetch(), task.download_bytes()};
  Model trained = visit.weights;
  Add(Gaussian(kElements, task.round(), deviation))(trained);
  EXPECT_TRUE(task.Submit(trained, {1})->accepted);
  return visit;
}

// What a new client with no lossy codec gets: the server's reference, exactly.
Model Reference(const Federation& job) {
  static int count = 0;
  Client fresh = job.Join("fresh-" + std::to_string(++count), {"none"});
  return *NextTask(fresh).Fetch();
}

size_t CountFiles(const Federation& job, const std::string& extension) {
  return std::ranges::count_if(
      std::filesystem::recursive_directory_iterator(job.dir / "state"),
      [&](const auto& entry) { return entry.path().extension() == extension; });
}

TEST(Patches, AClientThatSkipsRoundsHoldsExactlyTheServersReference) {
  for (const char* codec : {"entropy:bits=0.5", "threshold", "zstd"}) {
    const Federation job(First(), Patched("'none'", codec));
    Client regular = job.Join("regular");
    Client rare = job.Join("rare");
    for (int round = 1; round <= 50; ++round) {
      if (round % 6 != 1) {
        Train(regular);
        continue;
      }
      const Model reference = Reference(job);
      EXPECT_TRUE(SameTensors(Train(rare).weights, reference)) << codec << " " << round;
    }
  }
}

TEST(Patches, ErrorStaysThatOfTheFirstDownloadAndTheChainStaysShort) {
  const Federation job(First(), Patched("['quant', 'none']", "entropy:bits=0.25"));
  Client client = job.Join("a");
  const Visit first = Train(client);
  EXPECT_NEAR(first.bytes, kElements, 300);
  for (uint32_t round = 2; round < 150; ++round) {
    const Visit visit = Train(client);
    EXPECT_NEAR(visit.bytes, kElements / 32.0, 250);
    // A random walk of these steps would be at 0.5 by the end.
    EXPECT_LT(Distance(visit.weights, job.ModelAfter(round - 1)), 0.1);
  }
  const Model reference = Reference(job);
  EXPECT_NEAR(Distance(*NextTask(client).Fetch(), reference), Distance(first.weights, First()),
              1e-5);
  EXPECT_EQ(CountFiles(job, ".patch"), 64);
  EXPECT_EQ(CountFiles(job, ".reference"), 1);
}

TEST(Patches, LoseNothingOnceTrainingStops) {
  const Federation job(First(), Patched("'none'"));
  Client client = job.Join("a");
  Train(client, 1);
  const Model trained = job.ModelAfter(1);
  for (int round = 0; round < 60; ++round) Train(client, 0);
  EXPECT_LT(Distance(Train(client, 0).weights, trained), 1e-4);
}

TEST(Patches, AClientGetsTheWholeModelWhenThatIsSmallerOrItLacksTheCodec) {
  const Federation job(First(), Patched("'quant'", "entropy:bits=3"));
  Client regular = job.Join("regular");
  Client rare = job.Join("rare");
  Client old = job.Join("old", {"quant"});
  Train(rare);
  Train(regular);
  EXPECT_NEAR(Train(rare).bytes, 2 * kElements * 3 / 8.0, 1000);
  Train(old);
  EXPECT_NEAR(Train(old).bytes, kElements, 300);
  EXPECT_NEAR(Train(rare).bytes, kElements, 300);
}

TEST(Patches, TheChainSurvivesARestartAndGivesTheSameBits) {
  const auto run = [](bool restart) {
    Federation job(First(), Patched("'quant'", "threshold"));
    Client rare = job.Join("rare");
    Client regular = job.Join("regular");
    Train(rare);
    for (uint32_t round = 2; round <= 4; ++round) {
      Train(regular);
      job.AwaitRound(round);
      if (restart) job.Start();
    }
    Visit visit = Train(rare);
    EXPECT_LT(visit.bytes, kElements);
    return std::move(visit.weights);
  };
  EXPECT_TRUE(SameTensors(run(true), run(false)));
}

TEST(Patches, ADamagedChainOrANewCodecMeansOneFullDownload) {
  for (const std::string change : {"reference", "patch", "codec"}) {
    Federation job(First(), Patched("'none'"));
    Client client = job.Join("a");
    Train(client);
    ASSERT_OK(NextTask(client).Fetch());  // So it holds the newest reference.
    job.Stop();
    const PatchChain chain = job.AwaitRound(1).head.chain.value();
    const StoredFile& file = change == "patch" ? chain.patches.at(0).file : chain.reference;
    if (change == "codec") {
      job.settings = Patched("'none'", "topk");
    } else {
      ASSERT_OK(File::OpenOrCreate(job.dir / "state" / file.path)->WriteAt(500, AsBytes("damage")));
    }
    job.Start();
    EXPECT_TRUE(SameTensors(Train(client).weights, job.ModelAfter(1))) << change;
    EXPECT_LT(Train(client).bytes, kElements / 8);
    EXPECT_EQ(job.Log().find("is damaged") == std::string::npos, change == "codec");
  }
}

TEST(Patches, OneDamagedUnderARunningServerMeansAFullDownload) {
  const Federation job(First(), Patched("'none'"));
  Client client = job.Join("a");
  Train(client);
  const StoredFile patch = job.AwaitRound(1).head.chain.value().patches.at(0).file;
  const Model reference = Reference(job);
  ASSERT_OK(File::OpenOrCreate(job.dir / "state" / patch.path)->WriteAt(500, AsBytes("damage")));
  EXPECT_TRUE(SameTensors(Train(client).weights, reference));
}

TEST(Plugins, AnotherCodecUnderTheSameIdIsAClearError) {
  struct Impostor : WrappedSignCodec {
    CodecInfo Info() const override { return {1024, "other"}; }
  };
  for (const std::string use : {"patch", "upload"}) {
    const Federation job(First(),
                         "[compression]\nplugins = '" SIGN_CODEC_LIBRARY "'\n" + use + " = 'sign'");
    ClientOptions options = job.Options("a");
    ASSERT_OK(options.registry.Add(std::make_shared<Impostor>()));
    EXPECT_FAILS(Client::Create(options)->NextTask(), R"(id 1024 is "other" here, but "sign")");
  }
}

TEST(Patches, AClientWhosePatchBrokeOffHalfwayClaimsNoVersion) {
  const TensorType type = *TensorType::Of(DType::kF32, {kChunkElements + 1});
  const SharedSpec none = Shared(NoCompression());
  const ManifestEntry entry{{"w", type}, none, none, 0, 0, none};
  const internal::StateFolder no_folder = *internal::StateFolder::Open("", {});
  const CodecRegistry registry;
  internal::FrozenCache frozen(no_folder);
  internal::HeldModel model(no_folder, frozen, registry);
  ASSERT_OK(model.AdoptManifest(1, AsBytes(SerializeManifest({entry}))));
  const auto take = [&](uint32_t index) {
    const std::vector<float> ones(ChunkAt(type, index).count, 1);
    return model.Take(SerializeRecord({0, index, 0, std::as_bytes(std::span(ones))}));
  };
  v1::DownloadHeader header;
  header.set_version(7);
  ASSERT_TRUE(model.Begin({}, header).ok() && take(0).ok() && take(1).ok() && model.End().ok());
  EXPECT_EQ(model.VerifiedVersion(), 7);

  header.set_version(8);
  header.set_stream_id(2);
  header.set_patches(1);
  ASSERT_TRUE(model.Begin({}, header).ok() && take(0).ok());
  EXPECT_EQ(model.VerifiedVersion(), 0);

  // It can still resume, and then has applied each chunk once.
  v1::DownloadRequest request;
  model.Describe({}, request);
  EXPECT_TRUE(request.held_version() == 7 && request.resume_chunks() == 1);
  header.set_skipped_chunks(1);
  ASSERT_TRUE(model.Begin(request, header).ok() && take(1).ok() && model.End().ok());
  Model weights = ModelOf({{"w", Tensor(type)}});
  ASSERT_OK(model.HandOver(weights, [](const ManifestEntry&) { return nullptr; }));
  EXPECT_THAT(AsDoubles(weights.tensors.at("w")), testing::Each(2));
  EXPECT_EQ(model.VerifiedVersion(), 8);
}

TEST(Frozen, A100MBBaseIsFetchedOnceAndThenRoundsMoveAboutTheAdapter) {
  Tensor base(*TensorType::Of(DType::kBF16, {50'000, 1000}));
  for (size_t i = 0; i < base.bytes().size(); i += 4099)
    base.bytes()[i] = static_cast<std::byte>(i);
  const Model first = ModelOf({{"base", base}, {"w", MakeTensor({250'000}, Gaussian(250'000, 1))}});
  Federation job(first,
                 "clients_per_round = 1\n[compression]\ndownload = 'none'\nupload = 'none'\n"
                 "[[layer]]\nmatch = 'base'\nrole = 'frozen'");
  Client client = job.Join("a");
  for (uint32_t round = 1; round <= 3; ++round) {
    TakePart(client, [&](Model& weights) {
      EXPECT_TRUE(AsText(weights.tensors.at("base").bytes()) == AsText(base.bytes()));
    });
    const Traffic traffic = job.AwaitRound(round).head.record.traffic;
    EXPECT_NEAR(traffic.down, round == 1 ? 101e6 : 1e6, round == 1 ? 1e5 : 1e3);
    EXPECT_NEAR(traffic.up, 1e6, 1e3);
    if (round == 2) job.Start();
  }

  // It is known by its contents, so another job on the same base does not send it either.
  job.Stop();
  Discard(job.dir / "state");
  job.Start();
  EXPECT_LT(NextTask(client).download_bytes(), 2e6);
}

TEST(Plugins, OneSourceServesTheSdkAndTheStockServer) {
  const Federation job(ModelOf({{"w", MakeTensor({2000}, std::vector<float>(2000))}}),
                       "clients_per_round = 2\n[compression]\nplugins = ['" SIGN_CODEC_LIBRARY
                       "']\nupload = ['sign', 'none']");
  ClientOptions options = job.Options("with");
  ASSERT_OK(options.registry.Add(std::make_shared<example::SignCodec>()));
  Client with = *Client::Create(options);
  Client without = job.Join("without");
  TakePart(with, Add({1, -3}));
  TakePart(without, Add({10}));
  const std::vector<double> result = AsDoubles(job.ModelAfter(1).tensors.at("w"));
  EXPECT_THAT(std::span(result).first(2), testing::ElementsAre((2 + 10) / 2, (-2 + 10) / 2));
  EXPECT_NEAR(job.AwaitRound(1).head.record.participants.at(0).bytes, 2000 / 8.0, 64);
}

// The sign codec, as if it could carry a model, and decoded with stores that need their alignment.
struct AlignedSignCodec : WrappedSignCodec {
  Result<CodecTraits> Check(const CodecParams& /*params*/) const override { return CodecTraits(); }
  Status Decode(const Chunk& chunk, ByteView encoded, MutableBytes out) const override {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(out.data()) % alignof(max_align_t), 0);
    return WrappedSignCodec::Decode(chunk, encoded, out);
  }
};

TEST(Plugins, DecodeIntoAlignedMemoryWhereverTheAppsTensorLies) {
  const TempDir dir;
  internal::StateFolder folder = *internal::StateFolder::Open(dir / "device", {});
  folder.SwitchJob(1, /*keeps_current=*/false);
  CodecRegistry registry;
  ASSERT_OK(registry.Add(std::make_shared<AlignedSignCodec>()));
  const SharedSpec sign = Shared(*ParseCodecSpec("sign", registry));
  const ManifestEntry entry{{"w", *TensorType::Of(DType::kF32, {32})}, sign, sign};
  internal::FrozenCache frozen(folder);
  internal::HeldModel model(folder, frozen, registry);
  ASSERT_OK(model.AdoptManifest(1, AsBytes(SerializeManifest({entry}))));
  const std::array<float, 2> twos = {2, 0};  // The scale, and no negative sign.
  ASSERT_OK(model.Begin({}, {}));
  ASSERT_OK(model.Take(SerializeRecord({0, 0, sign->info.id, BytesOf(twos)})));
  ASSERT_OK(model.End());

  std::vector<float> memory(33);
  const std::span<float> values = std::span(memory).subspan(1);
  Model own;
  own.tensors.emplace("w", *Tensor::Borrow({32}, values));
  ASSERT_OK(model.HandOver(own, [](const ManifestEntry&) { return nullptr; }));
  EXPECT_THAT(values, testing::Each(2));
}

}  // namespace
}  // namespace fedpress
