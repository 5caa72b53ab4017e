// Messages in which many offsets point to the same bytes, which no builder of ours makes.

#include "compression/flatbuffer.h"

#include <functional>

#include "compression/manifest.h"
#include "compression/negotiation.h"
#include "schema/capabilities_generated.h"
#include "schema/manifest_generated.h"
#include "schema/relay_generated.h"
#include "schema/secure_generated.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

using Builder = flatbuffers::FlatBufferBuilder;

// `build` finishes a message that uses something large as many times as it is told. Used once it
// must pass, which shows that nothing else is wrong with it.
void ExpectOnlySharingFails(const std::function<void(Builder&, size_t uses)>& build,
                            const std::function<Status(ByteView)>& parse, size_t uses = 200) {
  const auto outcome = [&](size_t times) {
    Builder builder;
    build(builder, times);
    const std::string aligned(AsText(FinishedBytes(builder)));
    return parse(AsBytes(aligned));
  };
  EXPECT_OK(outcome(1));
  EXPECT_FAILS(outcome(uses), "not a valid FlatBuffer");
}

template <typename Message>
Status Unpack(ByteView bytes) {
  return Parsed<Message>(bytes).status();
}

flatbuffers::Offset<flatbuffers::String> LongText(Builder& builder) {
  return builder.CreateString("quant:" + std::string(5000, 'x'));
}

TEST(SharedOffsets, AreRefusedForTheVectorOfManyTables) {
  ExpectOnlySharingFails(
      [](Builder& builder, size_t uses) {
        const auto bytes = builder.CreateVector(std::vector<uint8_t>(10'000));
        std::vector<flatbuffers::Offset<schema::Note>> notes(uses);
        for (auto& note : notes) note = schema::CreateNote(builder, 0, bytes);
        builder.Finish(schema::CreateAnswer(builder, builder.CreateVector(notes)));
      },
      Unpack<schema::AnswerT>);
}

TEST(SharedOffsets, AreRefusedForATableThatIsListedManyTimes) {
  ExpectOnlySharingFails(
      [](Builder& builder, size_t uses) {
        const auto claims =
            builder.CreateVector(std::vector(uses, schema::CreateClaim(builder, 0, 7, 7)));
        schema::SyncRequestBuilder request(builder);
        request.add_claims(claims);
        builder.Finish(request.Finish());
      },
      Unpack<schema::SyncRequestT>);
}

TEST(SharedOffsets, AreRefusedForStrings) {
  ExpectOnlySharingFails(
      [](Builder& builder, size_t uses) {
        const auto names = builder.CreateVector(std::vector(uses, LongText(builder)));
        builder.Finish(schema::CreateSettlement(builder, 1, names));
      },
      Unpack<schema::SettlementT>);
  ExpectOnlySharingFails(
      [](Builder& builder, size_t uses) {
        const auto features = builder.CreateVector(std::vector(uses, LongText(builder)));
        builder.Finish(schema::CreateCapabilities(builder, 0, 0, 0, features));
      },
      [](ByteView bytes) { return Capabilities::Parse(bytes).status(); });
}

// FlatBuffers' own verifier would check ten billion strings here.
TEST(SharedOffsets, AreRefusedBeforeTheyAreAllFollowed) {
  constexpr size_t kMany = 100'000;
  ExpectOnlySharingFails(
      [](Builder& builder, size_t uses) {
        const auto names = builder.CreateVector(std::vector(kMany, builder.CreateString("")));
        const auto claims =
            builder.CreateVector(std::vector(uses, schema::CreateClaim(builder, 0, 0, 0, names)));
        schema::SyncRequestBuilder request(builder);
        request.add_claims(claims);
        builder.Finish(request.Finish());
      },
      Unpack<schema::SyncRequestT>, kMany);
}

TEST(SharedOffsets, AreRefusedForAManifestsAliasesAndLongNames) {
  for (const bool as_alias : {true, false}) {
    ExpectOnlySharingFails(
        [as_alias](Builder& builder, size_t uses) {
          const auto text = LongText(builder);
          std::vector<flatbuffers::Offset<schema::TensorEntry>> entries;
          while (entries.size() < uses) {
            const auto name = builder.CreateString(std::to_string(entries.size()));
            const auto dtype = builder.CreateString("F32");
            const auto shape = builder.CreateVector(Shape{0});
            const auto aliases = builder.CreateVector(std::vector(as_alias ? 1 : 0, text));
            schema::TensorEntryBuilder entry(builder);
            entry.add_name(name);
            entry.add_dtype(dtype);
            entry.add_shape(shape);
            entry.add_aliases(aliases);
            entry.add_download_codec(schema::CompressType::QUANT);
            if (!as_alias) entry.add_download_codec_name(text);
            entries.push_back(entry.Finish());
          }
          builder.Finish(
              schema::CreateManifest(builder, builder.CreateVector(entries), kChunkElements));
        },
        [](ByteView bytes) { return ParseManifest(bytes, CodecRegistry()).status(); });
  }
}

TEST(SharedOffsets, PassForTheSpecThatAManifestsTensorsHaveInCommon) {
  const CodecSpec longest = *ParseCodecSpec("topk:rate=0.01" + std::string(242, '0'), {});
  std::vector<TensorSlot> tensors;
  while (tensors.size() < 100)
    tensors.push_back({std::to_string(tensors.size()), *TensorType::Of(DType::kF32, {1})});
  const std::string bytes = SerializeManifest(ManifestWithUpload(tensors, longest));
  ASSERT_LT(bytes.size(), tensors.size() * longest.text.size());
  EXPECT_EQ(ParseManifest(AsBytes(bytes), {})->back().upload->text, longest.text);
}

}  // namespace
}  // namespace fedpress
