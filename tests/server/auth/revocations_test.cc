#include "server/auth/revocations.h"

#include <filesystem>

#include <utf8proc.h>

#include "core/errors.h"
#include "core/report.h"
#include "server/auth/live_revocations.h"
#include "server/auth/names.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

std::string Revoking(const std::string& name) { return "[[revoked]]\nname = \"" + name + "\"\n"; }

TEST(Names, NoCharacterOfAClientsNameIsCleanedAway) {
  for (utf8proc_int32_t code = 1; code < 0x20000; ++code) {
    std::array<utf8proc_uint8_t, 4> bytes{};
    const std::string letter(bytes.data(), bytes.data() + utf8proc_encode_char(code, bytes.data()));
    const std::string name = fmt::format("{0}a{0}", letter);
    if (VisibleName(name) != name) {
      ASSERT_FALSE(CheckClientName(name).ok()) << code;
    }
  }
}

TEST(Revocations, AnEntryCoversTheNameThatAReaderSees) {
  const TempDir dir;
  for (const auto& [typed, meant] :
       std::vector<std::pair<std::string, std::string>>{{"site-b ", "site-b"},
                                                        {"\\tsite-b\\r\\n", "site-b"},
                                                        {"\ufeffsite\u00ad-b\u200b", "site-b"},
                                                        {"Klinik\u00a0A\u3000", "Klinik A"},
                                                        {"Zu\u0308rich", "Z\u00fcrich"},
                                                        {"Z\u00fcrich", "Zu\u0308rich"},
                                                        {"\u1112\u1161\u11ab", "\ud55c"}}) {
    const RevocationReading reading = Revocations::Read(dir.Write("list", Revoking(typed)));
    ASSERT_OK(reading.status);
    EXPECT_TRUE(reading.list.CoversName(meant, 5)) << typed;
    EXPECT_FALSE(reading.list.CoversName("Zurich", 5));
    // A relay that compares bytes finds it too.
    EXPECT_THAT(reading.list.ToToml(), testing::HasSubstr('"' + meant + '"'));
    EXPECT_TRUE(Revocations::Read(dir.Write("copy", reading.list.ToToml())).list == reading.list);
  }
}

TEST(Revocations, EntriesThatLockNobodyOutAreWarnedOfAndHoldUpNoOther) {
  const TempDir dir;
  const RevocationReading reading =
      Revocations::Read(dir.Write("list", Revoking("") + Revoking("\\\"a\\\"") + Revoking("b") +
                                              "issued_until = 20300101\n" + Revoking("Site–C")));
  ASSERT_OK(reading.status);
  EXPECT_THAT(reading.warnings,
              testing::ElementsAre(testing::ContainsRegex("list:2: .*revokes nobody"),
                                   testing::ContainsRegex("list:4: .*revokes nobody"),
                                   testing::ContainsRegex("list:7: .*seconds since 1970")));
  EXPECT_EQ(reading.list.size(), 2);
  EXPECT_FALSE(reading.list.CoversName("site-c", 5));
  EXPECT_EQ(reading.list.NearMissFor("site-c"), "Site–C");
  EXPECT_EQ(reading.list.NearMissFor("site-d"), std::nullopt);
}

TEST(Revocations, AddingNeverLeavesAFileThatAServerCannotRead) {
  const TempDir dir;
  const std::string text = "revoked = [{name = 'a'}]";
  const Path path = dir.Write("list", text);
  EXPECT_FAILS(Revocations::Add(path, {.names = {"b"}}, 2'000'000'000), "[[revoked]]");
  EXPECT_EQ(*ReadFile(path, 1000), text);
}

TEST(Revocations, AListThatIsOutOfReachIsNotAnEmptyOne) {
  const TempDir dir;
  EXPECT_THAT(Revocations::Read(dir / "list").warnings, testing::IsEmpty());
  ASSERT_OK(Revocations::Add(dir / "list", {.names = {"a"}}, 2'000'000'000));
  Discard(dir / "list");
  EXPECT_THAT(Revocations::Read(dir / "list").warnings,
              testing::ElementsAre(testing::HasSubstr("is missing")));
  std::filesystem::create_symlink(dir / "unmounted", dir / "list");
  EXPECT_FAILS(Revocations::Read(dir / "list").status, "is a link");
}

class ChangingList : public testing::Test {
 protected:
  ChangingList() { Save(Revoking("a") + Revoking("b")); }

  LiveRevocations::News Save(const std::string& text) {
    EXPECT_OK(WriteFile(path_, text));
    return Wait(0);
  }

  LiveRevocations::News Wait(int seconds) {
    return live_.Refresh(now_ += std::chrono::seconds(seconds));
  }

  std::string Revoked() const {
    std::string names;
    for (const std::string name : {"a", "b", "c"})
      names += live_.in_force().CoversName(name, 5) ? name : "";
    return names;
  }

  TempDir dir_;
  Path path_ = dir_ / "list";
  LiveRevocations live_{path_};
  LiveRevocations::Time now_;
};

TEST_F(ChangingList, RevokesAtOnceAndLiftsOnlyWhenTheFileHasSettled) {
  Save("");
  EXPECT_EQ(Revoked(), "ab");
  Save(Revoking("b") + Revoking("c"));
  EXPECT_EQ(Revoked(), "abc");
  EXPECT_TRUE(Wait(1).has_changed);
  EXPECT_EQ(Revoked(), "bc");
  Save("revoked = []");
  Wait(1);
  EXPECT_EQ(Revoked(), "");
}

TEST_F(ChangingList, AFileWithAMistakeAddsWhatItCanAndLiftsNothing) {
  EXPECT_FAILS(Save(Revoking("c") + "reason = 'lost'").trouble, "unknown key");
  EXPECT_FAILS(Wait(9).trouble, "unknown key");
  EXPECT_EQ(Revoked(), "abc");
  EXPECT_FAILS(Save("[[revoked").trouble, "not valid TOML");
  Discard(path_);
  ASSERT_OK(MakeDirectories(path_));
  EXPECT_FAILS(Wait(9).trouble, "Is a directory");
  Wait(9);
  EXPECT_EQ(Revoked(), "abc");
}

TEST_F(ChangingList, WhatVanishesStaysUntilItIsRestoredOrTheFileIsEmpty) {
  Discard(path_);
  EXPECT_FAILS(Wait(9).trouble, "vanished");
  EXPECT_THAT(Save(Revoking("c")).warnings,
              testing::ElementsAre(testing::HasSubstr("lacks 2 revocations")));
  Wait(9);
  EXPECT_EQ(Revoked(), "abc");
  Save(Revoking("a") + Revoking("c"));
  Save(Revoking("c"));
  Wait(9);
  EXPECT_EQ(Revoked(), "bc");
  Save("");
  Wait(9);
  Save(Revoking("c"));
  EXPECT_EQ(Revoked(), "c");
}

}  // namespace
}  // namespace fedpress
