#include "server/auth/device_key.h"

#include <string>

#include <gtest/gtest.h>

#include "core/crypto.h"

namespace fedpress {
namespace {

TEST(DeviceKey, IsRecoveredOnlyFromAWellFormedSignature) {
  const auto recover = [](const char* hex) {
    return DeviceKey::Recover("message", fedpress::FromHex(hex).value()).size();
  };
  EXPECT_EQ(recover("3006020105020107"), 2);    // r = 5, s = 7.
  EXPECT_EQ(recover("300602010502010700"), 0);  // A byte after the end.
  EXPECT_EQ(recover("308106020105020107"), 0);  // A length that is longer than DER allows.
  EXPECT_EQ(recover("3006020105020100"), 0);    // s = 0.
}

}  // namespace
}  // namespace fedpress
