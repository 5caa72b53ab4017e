// tests/cli/test_model_files.py checks the same code against the format's own library.

#include "fedpress/safetensors.h"

#include "core/model_file.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

using testing::ElementsAre;

std::string FileWith(const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  Put(uint64_t{header.size()}, std::as_writable_bytes(std::span(length)));
  return length + header + data;
}

std::string Entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":)" + shape + R"(,"data_offsets":)" +
         offsets + "}";
}

Status Parse(const std::string& entries, const std::string& data) {
  return ParseSafetensors(AsBytes(FileWith("{" + entries + "}", data))).status();
}

TEST(Safetensors, ReadsUnalignedTensorsInAnyOrderAndWritesThemBack) {
  const TempDir dir;
  const std::string header =
      "{" + Entry("wé", "F32", "[]", "[1,5]") + "," + Entry("fp8", "F8_E4M3", "[1]", "[0,1]") +
      "," + Entry("none", "I16", "[0,3]", "[5,5]") + R"(,"__metadata__":{"by":"ü"}}  )";
  const Model model = *ReadSafetensors(dir.Write("a", FileWith(header, {"\x38\0\0\xc0\x3f", 5})));
  EXPECT_THAT(model.tensors.at("wé").values<float>(), ElementsAre(1.5));
  EXPECT_EQ(model.tensors.at("fp8").type().ToString(), "F8_E4M3[1]");

  ASSERT_OK(WriteSafetensors(model, dir / "b"));
  EXPECT_TRUE(SameTensors(*ReadSafetensors(dir / "b"), model));
  EXPECT_EQ(ReadSafetensors(dir / "b")->metadata, (Metadata{{"by", "ü"}}));
}

TEST(Safetensors, RefusesMalformedFilesWithTheCause) {
  const std::string a = Entry("a", "U8", "[2]", "[0,2]");
  EXPECT_OK(Parse(a, "xx"));
  EXPECT_FAILS(Parse(a, "x"), "\"a\"", "cut short");
  EXPECT_FAILS(Parse(a, "xxx"), "1 bytes follow");
  EXPECT_FAILS(Parse(a + "," + a, "xx"), "\"a\" occurs twice");
  EXPECT_FAILS(Parse(a + "," + Entry("b", "U8", "[2]", "[1,3]"), "xxx"), "\"b\"", "overlap");
  EXPECT_FAILS(Parse(Entry("a", "U8", "[1]", "[1,2]"), "xx"), "gap");
  EXPECT_FAILS(Parse(Entry("a", "F32", "[2]", "[0,2]"), "xx"), "takes 8 bytes, got 2");
  EXPECT_FAILS(Parse(Entry("a", "U8", "[-2]", "[0,2]"), "xx"), "shape");
  EXPECT_FAILS(Parse(Entry("a", "U8", "[2]", "[2,0]"), "xx"), "data_offsets");
  EXPECT_FAILS(Parse(R"("a":3)", ""), "no dtype");
  EXPECT_FAILS(Parse(R"("__metadata__":{"a":1})", ""), "strings");
  EXPECT_FAILS(Parse(R"("a":)" + std::string(100000, '['), ""), "nested");
  EXPECT_FAILS(Parse("\"\xff\":1", ""), "not valid JSON");
  EXPECT_FAILS(ParseSafetensors(AsBytes("\xff\xff\xff\xff\xff\xff\xff\xff{}")), "claims");
}

TEST(Safetensors, SkipsFieldsThatItDoesNotKnowAndChecksThoseThatItDoes) {
  const auto with = [](const std::string& more) {
    return Parse(R"("a":{"shape":[1],)" + more + R"(,"data_offsets":[0,1]},"__metadata__":null)",
                 "x");
  };
  EXPECT_OK(with(R"("note":{"shape":[{}],"dtype":1},"dtype":"U8","more":[1,[2]])"));
  EXPECT_FAILS(with(R"("dtype":"U8","shape":[1])"), R"("shape" occurs twice)");
  EXPECT_FAILS(with(R"("dtype":["U8"])"), "no dtype");
  for (const char* shape : {"1", "[1.0]", "[[1]]", "{}", "[9223372036854775808]"})
    EXPECT_FAILS(Parse(Entry("a", "U8", shape, "[0,1]"), "x"), "whole numbers") << shape;
  EXPECT_FAILS(Parse(R"("a":["dtype"])", ""), "no dtype");
  EXPECT_FAILS(Parse(R"("__metadata__":[])", ""), "strings");
  EXPECT_FAILS(Parse(R"("__metadata__":{"k":"1","k":"2"})", ""), R"("k" occurs twice)");
}

TEST(Safetensors, JoinsListsOfFilesAndShardedCheckpoints) {
  const TempDir dir;
  const Path one = dir.Write("one", FileWith("{" + Entry("a", "U8", "[1]", "[0,1]") + "}", "1"));
  const Path two = dir.Write("two", FileWith("{" + Entry("b", "U8", "[1]", "[0,1]") + "}", "2"));
  EXPECT_EQ(MapModel(std::vector{one, two})->tensors.size(), 2);
  EXPECT_FAILS(MapModel(std::vector{one, one}), "\"a\" is in an earlier file");

  const auto index = [&](const std::string& map) {
    return ReadSafetensors(dir.Write("model.index.json", R"({"weight_map":{)" + map + "}}"));
  };
  EXPECT_EQ(index(R"("a":"one","b":"two")")->tensors.size(), 2);
  EXPECT_FAILS(index(R"("a":"one","c":"two")"), R"("c" is not in "two")");
  EXPECT_FAILS(index(R"("a":"three")"), "three", "No such file");
  EXPECT_FAILS(ReadSafetensors(dir.Write("config.json", "{}")), "weight_map");
  EXPECT_FAILS(index(R"("a":1)"), "weight_map");
  EXPECT_FAILS(index("\"\xfc\":\"one\""), "Windows-1252");
  EXPECT_OK(ReadSafetensors(dir.Write(
      "saved.json",
      "\xef\xbb\xbf{\"metadata\":{\"weight_map\":[]},\r\n\"weight_map\":{\"a\":\"one\"}}")));
}

TEST(Safetensors, ReadsWhatPyTorchWrote) {
  const auto path = ReferenceFile("models/bn_tiny_f32.safetensors");
  if (!path) GTEST_SKIP() << "FEDPRESS_REFERENCE_DIR is not set";
  const Model model = *ReadSafetensors(*path);
  EXPECT_EQ(model.tensors.size(), 16);
  EXPECT_EQ(model.tensors.at("1.num_batches_tracked").type().ToString(), "I64[]");
  EXPECT_EQ(model.tensors.at("0.weight").type().ToString(), "F32[4, 1, 3, 3]");
}

}  // namespace
}  // namespace fedpress
