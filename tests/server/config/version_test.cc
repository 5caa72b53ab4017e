#include "server/config/version.h"

#include "tests/support/support.h"

namespace fedpress {
namespace {

void ExpectAscending(const std::vector<std::string>& versions) {
  for (size_t i = 0; i < versions.size(); ++i) {
    for (size_t j = 0; j < versions.size(); ++j) {
      EXPECT_TRUE((AppVersion::Parse(versions[i]).value() <=>
                   AppVersion::Parse(versions[j]).value()) == (i <=> j))
          << versions[i] << " and " << versions[j];
    }
  }
}

TEST(AppVersion, HasTheOrderOfTheExampleInSemanticVersioning) {
  ExpectAscending({"1.0.0-alpha", "1.0.0-alpha.1", "1.0.0-alpha.beta", "1.0.0-beta", "1.0.0-beta.2",
                   "1.0.0-beta.11", "1.0.0-rc.1", "1.0.0", "2.0.0", "2.1.0", "2.1.1"});
}

TEST(AppVersion, HasPythonsOrderForItsPreReleases) {
  ExpectAscending({"0.9", "1.0.dev456", "1.0a1", "1.0a12", "1.0b2", "1.0rc1", "1.0", "1.1.dev1"});
}

TEST(AppVersion, IgnoresWhatDoesNotOrder) {
  for (const char* text : {"2.5.0", "v2.5", "V2.5.0.0", " 2.5 ", "2.5.0+cu118", "2.5+a-b"})
    EXPECT_TRUE(AppVersion::Parse(text) == AppVersion::Parse("2.5").value()) << text;
  for (const char* text : {"", "v", "latest", "2.", "2..5", "-1", "2.5-", "2.5-a..b", "8GB", "b2"})
    EXPECT_FALSE(AppVersion::Parse(text).has_value()) << text;
}

}  // namespace
}  // namespace fedpress
