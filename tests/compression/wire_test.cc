// Codec specs, the registry, negotiation, manifests and frames.

#include "compression/chunk_order.h"
#include "compression/flatbuffer.h"
#include "compression/frame.h"
#include "compression/manifest.h"
#include "compression/negotiation.h"
#include "schema/relay_generated.h"
#include "schema/secure_generated.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

Result<CodecSpec> Spec(std::string_view text) { return ParseCodecSpec(text, CodecRegistry()); }

TEST(CodecSpec, IgnoresCaseAndSpacesAndNamesMistakes) {
  EXPECT_EQ(Spec(" QuAnt ")->text, "quant");
  EXPECT_EQ(Spec("quant")->info.id, 2);
  EXPECT_EQ(Spec("none")->info.id, 0);
  EXPECT_FAILS(Spec("qaunt"), R"(did you mean "quant")");
  EXPECT_FAILS(Spec("none:bits=4"), "unknown setting \"bits\"");
  EXPECT_FAILS(Spec("quant:4"), "key=value");
  EXPECT_FAILS(Spec("quant:bits=4,bits=5"), "twice");
  EXPECT_FAILS(Spec(std::string(1000, 'q')), "256 bytes");
}

TEST(CodecSpec, LeavesLaterSettingsOutOfManifests) {
  EXPECT_EQ(ForManifest(*Spec("quant:zero=exact,block=auto")).text, "quant");
  EXPECT_EQ(ForManifest(*Spec("quant:zero=exact,block=64,bits=4")).text, "quant:bits=4,block=64");
  EXPECT_EQ(ForManifest(*Spec("entropy:bits=2")).text, "entropy:bits=2");
}

TEST(Negotiation, TakesTheJobsFirstChoiceThatTheClientHas) {
  const std::vector<CodecSpec> job = {*Spec("quant"), *Spec("none")};
  EXPECT_EQ(Negotiate(job, {0, 2})->text, "quant");
  EXPECT_EQ(Negotiate(job, {999, 40000})->text, "none");
  EXPECT_EQ(Negotiate(job, Capabilities::Parse({})->download)->text, "none");
  EXPECT_FAILS(Negotiate(std::span(job).first(1), {0}), "wants: quant");
}

TEST(Capabilities, KeepUnknownIdsAndRefuseJunk) {
  const Capabilities sent{
      .download = {2, 40000}, .upload = {1}, .trains = false, .features = {"x"}};
  EXPECT_EQ(*Capabilities::Parse(AsBytes(sent.Serialize())), sent);
  EXPECT_FAILS(Capabilities::Parse(AsBytes(std::string(64, '\xff'))), "not a valid");
  EXPECT_FAILS(Capabilities::Parse(AsBytes(std::string(1 << 20, 'x'))), "may have");
}

Manifest TwoTensors() {
  return {{{"w", *TensorType::Of(DType::kBF16, {2, kChunkElements}), Role::kTrainable},
           Shared(*Spec("quant")),
           Shared(*Spec("quant"))},
          {{"é", *TensorType::Named("F8_E5M2", {3}, 3), Role::kFrozen},
           Shared(*Spec("none")),
           Shared(*Spec("none")),
           7,
           9}};
}

TEST(Manifest, SurvivesTheWire) {
  const Manifest parsed = *ParseManifest(AsBytes(SerializeManifest(TwoTensors())), CodecRegistry());
  ASSERT_EQ(parsed.size(), 2);
  EXPECT_EQ(parsed[0].type.ToString(), "BF16[2, 65536]");
  EXPECT_EQ(parsed[0].upload->text, "quant");
  EXPECT_EQ(TensorSlot(parsed[1]), TensorSlot(TwoTensors()[1]));
  EXPECT_EQ(parsed[1].content_id, 7);
  EXPECT_EQ(parsed[1].download_bytes, 9);
}

// A vector of one 8-byte element, which starts `shift` bytes, 4 or 8, after an aligned address.
template <typename Element>
flatbuffers::Offset<flatbuffers::Vector<Element>> ShiftedVector(
    flatbuffers::FlatBufferBuilder& builder, uint32_t shift) {
  const std::vector<uint64_t> lengths_and_room = {0x1'0000'0001, 0};
  return builder.CreateVector(lengths_and_room).o - shift;
}

TEST(Messages, AreRefusedIfAVectorIsMisaligned) {
  for (const uint32_t shift : {4U, 8U}) {
    flatbuffers::FlatBufferBuilder builder;
    const auto ranges = ShiftedVector<double>(builder, shift);
    schema::PromptBuilder prompt(builder);
    prompt.add_ranges(ranges);
    builder.Finish(prompt.Finish());
    EXPECT_EQ(Parsed<schema::PromptT>(FinishedBytes(builder)).ok(), shift == 8);

    builder.Clear();
    const auto metrics = ShiftedVector<double>(builder, shift);
    schema::ClaimBuilder claim(builder);
    claim.add_metric_values(metrics);
    const auto claims = builder.CreateVector(std::vector{claim.Finish()});
    schema::SyncRequestBuilder request(builder);
    request.add_claims(claims);
    builder.Finish(request.Finish());
    EXPECT_EQ(Parsed<schema::SyncRequestT>(FinishedBytes(builder)).ok(), shift == 8);
  }
}

TEST(Frame, AddsNoMoreToAPayloadThanABudgetAllowsFor) {
  size_t most = 0;
  for (size_t size = 0; size < 16; ++size) {
    const std::string payload(size, 'x');
    for (uint32_t fields = 0; fields < 8; ++fields) {  // One that is zero is left out.
      const ChunkRecord record{fields & 1, fields & 2, static_cast<CodecId>(fields & 4),
                               AsBytes(payload)};
      most = std::max(most, SerializeRecord(record).size() - size);
    }
  }
  EXPECT_EQ(most, kMostFramingBytes);
}

TEST(Frame, DetectsEveryChangeToWhatItCarries) {
  const std::string payload = "some encoded bytes";
  const std::string frame(AsText(SerializeRecord({3, 4, 2, AsBytes(payload)})));
  ASSERT_EQ(frame.size() % 8, 0);
  size_t refused = 0;
  for (size_t bit = 0; bit < 8 * frame.size(); ++bit) {
    std::string altered = frame;
    altered[bit / 8] = static_cast<char>(altered[bit / 8] ^ (1 << bit % 8));
    ByteView bytes = AsBytes(altered);
    const Result<ChunkRecord> record = TakeRecord(bytes);
    refused += record.ok() ? 0 : 1;
    if (!record.ok()) continue;  // Otherwise the bit was padding.
    EXPECT_TRUE(record->tensor == 3 && record->index == 4 && record->codec == 2);
    EXPECT_EQ(AsText(record->payload), payload);
  }
  EXPECT_GT(refused, 8 * payload.size());
  for (size_t size = 0; size < frame.size(); ++size) {
    ByteView cut = AsBytes(frame).first(size);
    EXPECT_FAILS(TakeRecord(cut), "middle of a chunk");
  }
}

TEST(ChunkOrder, SaysWhatWasDue) {
  const Manifest manifest = TwoTensors();
  ChunkOrder order = ChunkOrder::OfUpload(manifest);
  EXPECT_FAILS(order.CheckDone(), "\"w\" is missing");
  EXPECT_FAILS(order.Accept({5, 0, 2}), "unknown tensor");
  EXPECT_FAILS(order.Accept({0, 1, 2}), "expected chunk 0");
  EXPECT_FAILS(order.Accept({0, 0, 0}), "expected codec id 2");
  EXPECT_OK(order.Accept({0, 0, 2}));
  EXPECT_OK(order.Accept({0, 1, 2}));
  EXPECT_OK(order.CheckDone());
  EXPECT_FAILS(order.Accept({1, 0, 0}), "nothing more");
}

}  // namespace
}  // namespace fedpress
