#include <random>

#include "core/errors.h"
#include "core/text.h"
#include "core/toml_overrides.h"
#include "core/toml_parser.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

std::string Times(std::string_view part, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += part;
  return text;
}

Status ParseAsFile(const std::string& text) {
  return ParseTomlFile(TempDir().Write("a.toml", text)).status();
}

TEST(Toml, RefusesDepthInEveryFormBeforeItParses) {
  const std::string key = Times("a.", 200'000) + "a";
  for (const std::string& text :
       {key + " = 1", "[" + key + "]", "[[" + key + "]]", "b = {" + key + " = 1}",
        "b = [\n{" + key + " = 1}]", Times("'a' . ", 100'000) + "a = 1",
        Times(R"("\"".)", 100'000) + "a = 1", "b = " + Times("[", 100'000),
        "b = " + Times("{c = ", 100'000),
        // No key is long here, and the brackets are within what toml++ allows.
        "b = " + Times("{" + Times("a.", 60) + "a = ", 250) + "1" + Times("}", 250)}) {
    EXPECT_FAILS(ParseAsFile(text), "a.toml:", "nested 64 deep") << text.substr(0, 20);
  }
  EXPECT_FAILS(ParseAsFile("\n\n" + key + " = 1"), "a.toml:3:");
}

TEST(Toml, CountsNoDepthInTextOrAcrossSiblings) {
  const std::string noise = Times(".[{", 100);
  for (const std::string& text :
       {"# " + noise, "a = '" + noise + "'", R"(a = "\")" + noise + '"', "'" + noise + "' = 1",
        "a = '''\n''" + noise + "'''''", "a = [" + Times("[0.5], {b.c = 1},\n", 100) + "]",
        Times("[[a.b]]\nc.d = 0.5\n", 100)}) {
    EXPECT_OK(ParseAsFile(text)) << text.substr(0, 20);
  }
}

// If the two disagreed on where a string ends, a deep key could hide from the check.
TEST(Toml, TheDepthCheckSeesStringsAsTheParserDoes) {
  const std::vector<std::string> pieces = {"\"", "'",  "\"\"\"", "'''", "\\",
                                           "#",  "\n", "x",      "é",   ","};
  const std::string deep = "\n" + Times("k.", 100) + "k = 1\n";
  std::mt19937 random(1);
  size_t keys = 0;
  size_t texts = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    const auto some = [&](size_t most) {
      std::string text;
      for (size_t count = random() % most; count > 0; --count)
        text += pieces[random() % pieces.size()];
      return text;
    };
    std::string text = "a = " + pieces[random() % 4];
    text += some(5);
    text += deep;
    text += some(3);
    try {
      const bool is_key = toml::parse(text).contains("k");
      ++(is_key ? keys : texts);
      ASSERT_EQ(CheckTomlDepth(text).ok(), !is_key) << text;
    } catch (const toml::parse_error&) {
      ASSERT_FALSE(ParseToml(text, "a.toml").ok());
    }
  }
  EXPECT_GT(keys, 100);
  EXPECT_GT(texts, 100);
}

TEST(Toml, NamesWhatEditorsAndHabitsDid) {
  for (const auto& [line, cause] :
       std::map<std::string, std::string>{{"a = “b”", "curly quotes"},
                                          {"a = \"b”\n", "curly quotes"},
                                          {"a = [‘b’]", "curly quotes"},
                                          {"“a” = 1", "curly quotes"},
                                          {"a\u00a0= 1", "non-breaking"},
                                          {"\ufeffa = 1", "invisible"},
                                          {"a = −1", "typographic dash"},
                                          {"a ＝ 1", "full-width"},
                                          {R"(a = "C:\Users\me")", "backslash"},
                                          {R"(a = "C:\data")", "backslash"},
                                          {"a = True", "lower case"},
                                          {"a = 0,5", "like 1000 or 0.5"},
                                          {"a = fedavg  # “b”", "need quotes"},
                                          {"a: 1", "colon"},
                                          {"a =\n", "no value"},
                                          {"```toml", "Markdown"},
                                          {"// a", "starts with #"},
                                          {"a = 1\rb = 2", "CR alone"},
                                          {"a = 'Z\xfcrich'", "Windows-1252"}}) {
    EXPECT_FAILS(ParseAsFile("first = '“'\n" + line), "a.toml:2:", cause) << line;
  }
}

TEST(Overrides, RefuseDepthButTakeTextWithManyDots) {
  toml::table document;
  EXPECT_FAILS(Apply({Times("a.", 200'000) + "a", "1", "--set"}, document), "--set", "nested");
  EXPECT_FAILS(Apply({"a", "{" + Times("a.", 200'000) + "a = 1}", "--set"}, document), "nested");
  EXPECT_FAILS(Apply({"a", Times("[", 1000), "--set"}, document), "nested");
  for (const std::string& text :
       {Times("10.0.0.1:1,", 100), "1\n" + Times("a.", 200'000) + "a=1"}) {
    ASSERT_OK(Apply({"a", text, "--set"}, document));
    EXPECT_TRUE(document["a"] == text);
  }
}

}  // namespace
}  // namespace fedpress
