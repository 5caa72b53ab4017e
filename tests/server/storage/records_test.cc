#include "server/storage/records.h"

#include <cstdint>
#include <string_view>

#include <fmt/core.h>

#include "tests/support/support.h"

namespace fedpress {
namespace {

Result<Pointer> PointerWith(std::string_view format, std::string_view sequence) {
  return FromJson<Pointer>(
      fmt::format(R"({{"format": {}, "commit": {{"path": "", "sha256": ""}}, "sequence": {}}})",
                  format, sequence));
}

TEST(Records, TakeOnlyWholeNumbersThatFitTheirField) {
  EXPECT_EQ(PointerWith("1", "18446744073709551615")->sequence, UINT64_MAX);
  for (const char* sequence : {"18446744073709551616", "2e31", "1.5", "-1", "true"})
    EXPECT_FAILS(PointerWith("1", sequence), "damaged record: a whole number");
  EXPECT_FAILS(PointerWith("4294967297", "1"), "damaged record: a whole number");
}

}  // namespace
}  // namespace fedpress
