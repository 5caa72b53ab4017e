#include "server/auth/authenticator.h"

#include "core/toml_reader.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

using testing::ElementsAre;
using testing::Field;

class Reconfiguring : public testing::Test {
 protected:
  Reconfiguring() {
    Write("server", *IssueServerIdentity(root_, {"localhost"}));
    Write("ca", root_);
  }

  void Write(const std::string& stem, const Identity& identity) const {
    ASSERT_OK(MakeDirectories(dir_ / "tls"));
    ASSERT_OK(WriteFile(dir_ / "tls" / (stem + ".crt"), identity.certificate));
    ASSERT_OK(WriteFile(dir_ / "tls" / (stem + ".key"), identity.key));
  }

  TlsConfig Settings(std::string_view text) const {
    const toml::table table = *ParseToml(text, "job.toml");
    TomlReader reader(&table, "job.toml");
    TlsConfig config = TlsConfig::Read(reader, dir_ / "");
    config.enrolment = {dir_ / "tls" / "enrolment.crt", dir_ / "tls" / "enrolment.key"};
    return config;
  }

  void Start(std::string_view text) {
    authenticator_ = std::make_unique<Authenticator>(Settings(text));
    ASSERT_OK(authenticator_->ReloadRevocations());
    ASSERT_OK(authenticator_->Reload());
  }

  Result<Credential> AdminNamed(const std::string& name) const {
    return authenticator_->Identify(
        IssueClientIdentity(root_, {.name = name, .admin = true})->certificate);
  }

  const TempDir dir_;
  const Identity root_ = *MakeAuthority();
  std::unique_ptr<Authenticator> authenticator_;
};

TEST_F(Reconfiguring, ChangesWhoIsAnAdminEvenForACertificateThatIsKnown) {
  Start("admins = ['a']");
  const std::string chain = IssueClientIdentity(root_, {.name = "a", .admin = true})->certificate;
  EXPECT_EQ(authenticator_->Identify(chain)->rights, Rights::kAdmin);
  ASSERT_OK(authenticator_->Reconfigure(Settings("admins = ['b']")));
  EXPECT_FAILS(authenticator_->Identify(chain), "does not list");
  EXPECT_OK(AdminNamed("b"));
}

TEST_F(Reconfiguring, ChangesNothingIfAnyFileIsWrong) {
  ASSERT_OK(WriteFile(dir_ / "tls" / "revoked.toml", "[[revoked]]\nname = 'c'"));
  ASSERT_OK(WriteFile(dir_ / "junk", "junk"));
  Start("admins = ['a', 'c']");
  EXPECT_FALSE(authenticator_->Reconfigure(Settings("admins = ['b', 'c']\nca = 'junk'")).ok());
  EXPECT_OK(authenticator_->Reload());
  EXPECT_OK(AdminNamed("a"));
  EXPECT_FAILS(AdminNamed("b"), "does not list");
  EXPECT_FAILS(AdminNamed("c"), "revoked");
}

TEST_F(Reconfiguring, ListsTheCertificatesInForce) {
  Start("");
  Write("enrolment", *MakeEnrolmentAuthority(*MakeAuthority()));
  EXPECT_FAILS(authenticator_->Reload(), "no enrolment authority of tls.ca");
  Write("enrolment", *MakeEnrolmentAuthority(root_));
  EXPECT_TRUE(authenticator_->Reload()->value().is_enrolling);
  const std::vector<CertificateInForce> listed = authenticator_->trust()->Certificates();
  const auto role = [](const char* name) { return Field(&CertificateInForce::role, name); };
  ASSERT_THAT(listed, ElementsAre(role("server"), role("authority"), role("enrolment authority")));
  EXPECT_NEAR(listed[0].expires - std::time(nullptr), 1825 * 86400, 600);
  EXPECT_EQ(listed[2].expires, listed[1].expires);
}

TEST(LruCache, DropsWhatHasGoneUnusedForLongest) {
  LruCache<int> cache(35'000);
  for (const char* key : {"a", "b", "c", "c"}) cache.Put(key, key[0], 10'000);
  ASSERT_NE(cache.Find("a"), nullptr);
  cache.Put("d", 0, 10'000);
  EXPECT_EQ(cache.Find("b"), nullptr);
  EXPECT_EQ(*cache.Find("a"), 'a');
  EXPECT_EQ(*cache.Find("c"), 'c');
}

}  // namespace
}  // namespace fedpress
