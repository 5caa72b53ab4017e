// A codec gets zeros at first, and afterwards only the state that it has left itself.

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/session/state_folder.h"
#include "client/session/update_file.h"
#include "tests/federation/federation.h"
#include "tests/federation/wrapped_sign_codec.h"

namespace fedpress {
namespace {

// The sign codec, which also counts its updates in its state.
struct CountingSignCodec : WrappedSignCodec {
  Result<std::unique_ptr<ChunkEncoder>> Plan(const CodecParams& params,
                                             const PlanInput& input) const override {
    counts.push_back(Load<uint64_t>(input.state));
    Put(counts.back() + 1, input.state);
    return WrappedSignCodec::Plan(params, input);
  }

  mutable std::vector<uint64_t> counts;  // That it was given.
};

class CodecStateTest : public testing::Test {
 protected:
  static std::string Uploading(const std::string& codec) {
    return "clients_per_round = 1\n[compression]\nplugins = '" SIGN_CODEC_LIBRARY "'\nupload = '" +
           codec + "'";
  }

  void Launch() {
    ClientOptions options = job.Options("a");
    options.state_dir = job.dir / "device";
    options.log = [](LogLevel level, std::string_view text) {
      EXPECT_NE(level, LogLevel::kWarning) << text;
    };
    ASSERT_OK(options.registry.Add(codec));
    client.reset();
    client = *Client::Create(options);
  }

  void Serve(const std::string& upload) {
    job.settings = Uploading(upload);
    job.Start();
  }

  void Train() {
    TakePart(*client, Add({1, -3}));
    job.AwaitRound(++round);
  }

  // Writes the file as the first release did, with a state and a residual for "w".
  void ForgetWhoseStateItIs() {
    client.reset();
    const internal::StateFolder folder = *internal::StateFolder::Open(job.dir / "device", {});
    v1::UploadHeader header;
    internal::TensorUpdates tensors;
    ASSERT_TRUE(folder.Load("residual", [&](internal::StateReader& reader) {
      return internal::ReadIndex(reader, header, tensors);
    }));
    const internal::TensorUpdate& tensor = tensors.at("w");
    ASSERT_EQ(tensor.sent_as, "");
    folder.Save("residual", [&](internal::StateWriter& writer) {
      writer.Number(header.update_id());
      writer.Text("w");
      writer.Bytes(tensor.state);
      writer.Bytes(*tensor.values.Read(*TensorType::Of(DType::kF32, {2000}), 0));
    });
  }

  Federation job{ModelOf({{"w", MakeTensor({2000}, std::vector<float>(2000))}}), Uploading("sign")};
  std::shared_ptr<CountingSignCodec> codec = std::make_shared<CountingSignCodec>();
  std::optional<Client> client;
  uint32_t round = 0;
};

TEST_F(CodecStateTest, IsZerosAfterAnotherCodecWithOrWithoutARestart) {
  for (const bool restarts : {false, true}) {
    Launch();
    for (const char* upload : {"threshold", "sign", "sign"}) {
      Serve(upload);
      if (restarts) Launch();
      Train();
    }
  }
  EXPECT_THAT(codec->counts, testing::ElementsAre(0, 1, 0, 1));
}

TEST_F(CodecStateTest, OneWithoutAnOwnerGoesOnWithItsCodecAndItsResidual) {
  Launch();
  Train();
  ForgetWhoseStateItIs();
  Launch();
  Train();
  EXPECT_THAT(codec->counts, testing::ElementsAre(0, 1));
  // It sends 2 and -2, and owes -1 for both; so next it has 0 and -4, of which it sends 2 and -2.
  // Then it owes -2 for both, and has -1 and -5.
  Train();
  EXPECT_NEAR(AsDoubles(job.ModelAfter(3).tensors.at("w"))[0], 2 + 2 - 3, 1e-3);
}

TEST_F(CodecStateTest, OneWithoutAnOwnerGoesToNoOtherCodec) {
  Serve("threshold");
  Launch();
  Train();
  ForgetWhoseStateItIs();
  Serve("sign");
  Launch();
  NextTask(*client);  // It stores the new manifest.
  Launch();
  Train();
  EXPECT_THAT(codec->counts, testing::ElementsAre(0));
}

}  // namespace
}  // namespace fedpress
