#include "server/enrolment/ledger.h"

#include <filesystem>

#include "core/crypto.h"
#include "core/errors.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

constexpr std::time_t kDay = std::time_t{24} * 60 * 60;
constexpr std::time_t kToday = 20'000 * kDay;

Invitation ForDevices(uint64_t uses, std::string id = "0011223344556677") {
  return {.id = std::move(id), .expires = kToday + kDay, .uses = uses};
}

// The ledger only hashes it, so it need not be on the curve.
DeviceKey KeyNumber(uint64_t number) {
  static const std::string der = PublicKeyOf(MakeKey()).value();
  return DeviceKey::FromDer(der.substr(0, der.size() - 8).append(AsText(BytesOf(number)))).value();
}

class SwitchedLease final : public Lease {
 public:
  Status Confirm() override { return is_held ? Status() : Unavailable("the lease is lost"); }
  Result<std::optional<std::string>> ReadPointer() override { return std::nullopt; }
  Status SwapPointer(const std::string& /*pointer*/) override { return Confirm(); }
  Status DropPointer() override { return Confirm(); }
  std::unique_ptr<Lease> ForJob(const std::string& /*key*/) override { return nullptr; }
  std::string pointer_key() const override { return ""; }
  bool SeemsHeld() const override { return true; }

  bool is_held = true;
};

TEST(Ledger, CountsEachKeyOnceForEachInvitationInEveryRun) {
  const TempDir dir;
  for (uint64_t run = 1; run <= 3; ++run) {
    const auto ledger = *Ledger::Open(dir / "uses", nullptr, kToday);
    for (uint64_t key = 0; key < 40 * run; ++key) {
      for (int repeat = 0; repeat < 2; ++repeat)
        ASSERT_EQ(*ledger->Use(ForDevices(120), KeyNumber(key)), std::max(40 * (run - 1), key + 1));
    }
    EXPECT_EQ(*ledger->Use(ForDevices(1, "ffffffffffffffff"), KeyNumber(0)), 1);
  }
  const auto ledger = *Ledger::Open(dir / "uses", nullptr, kToday);
  EXPECT_FAILS(ledger->Use(ForDevices(120), KeyNumber(120)), "used up", "120 devices");
  const std::vector<Path> files = *ListDirectory(dir / "uses");
  ASSERT_EQ(files.size(), 1);
  EXPECT_EQ(file_size(files[0]), 121 * 32);
}

TEST(Ledger, ForgetsAnInvitationOnlyAMonthAfterItsEnd) {
  const TempDir dir;
  ASSERT_OK((*Ledger::Open(dir / "uses", nullptr, kToday))->Use(ForDevices(1), KeyNumber(0)));
  EXPECT_FAILS(
      (*Ledger::Open(dir / "uses", nullptr, kToday + 31 * kDay))->Use(ForDevices(1), KeyNumber(1)),
      "used up");
  ASSERT_OK(Ledger::Open(dir / "uses", nullptr, kToday + 32 * kDay));
  EXPECT_EQ(file_size(ListDirectory(dir / "uses")->at(0)), 0);
}

// The checksum is the low half of XXH3 over the 28 bytes before it.
TEST(Ledger, ReadsItsFirstFormatPastADamagedRecordAndATornOne) {
  const TempDir dir;
  const std::string record =
      fedpress::FromHex("0011223344556677000102030405060708090a0b0c0d0e0f214e0000213caed0").value();
  std::string damaged = record;
  damaged[9] ^= 1;
  ASSERT_OK(MakeDirectories(dir / "uses"));
  ASSERT_OK(WriteFile(dir / "uses" / "a.uses1", damaged + record + record.substr(0, 7)));
  const auto ledger = *Ledger::Open(dir / "uses", nullptr, kToday);
  EXPECT_EQ(ledger->damaged_records(), 1);
  EXPECT_EQ(*ReadFile(ListDirectory(dir / "uses")->at(0), 100), record);
  EXPECT_EQ(*ledger->Use(ForDevices(2), KeyNumber(0)), 2);
}

TEST(Ledger, ADeposedLeaderGrantsNothingAndRemovesNothing) {
  const TempDir dir;
  SwitchedLease lease;
  const auto deposed = *Ledger::Open(dir / "uses", &lease, kToday);
  ASSERT_OK(deposed->Use(ForDevices(2), KeyNumber(0)));
  lease.is_held = false;
  const auto successor = *Ledger::Open(dir / "uses", nullptr, kToday);
  for (int repeat = 0; repeat < 2; ++repeat)
    EXPECT_FAILS(deposed->Use(ForDevices(2), KeyNumber(1)), "lease is lost");
  EXPECT_FAILS(Ledger::Open(dir / "uses", &lease, kToday), "lease is lost");
  EXPECT_EQ(*successor->Use(ForDevices(2), KeyNumber(2)), 2);
  const auto third = *Ledger::Open(dir / "uses", nullptr, kToday);
  EXPECT_FAILS(third->Use(ForDevices(2), KeyNumber(1)), "used up");
  EXPECT_OK(third->Use(ForDevices(2), KeyNumber(2)));
}

}  // namespace
}  // namespace fedpress
