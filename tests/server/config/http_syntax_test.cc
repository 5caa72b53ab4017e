#include "core/http.h"
#include "core/network.h"
#include "server/auth/bearer_tokens.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

TEST(Url, IsReadAsPeopleTypeIt) {
  for (const auto& [typed, plain] :
       {std::pair{" HTTPS://FL.Example.org/ ", "https://fl.example.org"},
        {"https://a:443/Fl//", "https://a/Fl"},
        {"http://a:443", "http://a:443"},
        {"http://[::1]", "http://[::1]"},
        {"https://[::1]:8443/x", "https://[::1]:8443/x"}}) {
    EXPECT_EQ(Url::Parse(typed)->ToString(), plain);
  }
  for (const char* text :
       {"", "a:1", "ftp://a", "https://", "https://a:", "https://a:99999", "https://a/b?c",
        "https://a#b", "https://a/b c", "https://a/\r\nb", "https://::1"}) {
    EXPECT_FAILS(Url::Parse(text), "expected a URL") << text;
  }
  EXPECT_THAT(Url::Parse("https://user:secret@a").status().message(),
              testing::Not(testing::HasSubstr("secret")));
}

TEST(Network, HasTheAddressesOfItsPrefix) {
  const Network network = *Network::Parse("10.1.128.0/17");
  EXPECT_TRUE(network.Contains("10.1.255.255"));
  EXPECT_TRUE(network.Contains("::ffff:10.1.128.1"));
  EXPECT_FALSE(network.Contains("10.1.127.255"));
  EXPECT_FALSE(network.Contains("a.example"));
  EXPECT_FALSE(Network::Parse("0.0.0.0/0")->Contains("::1"));
  EXPECT_TRUE(Network::Parse("fd00::/8")->Contains("fdff::1"));
  EXPECT_FALSE(Network::Parse("::1")->Contains("::2"));
  for (const char* text :
       {"", "10.0.0.0/33", "10.0.0/8", "::/129", "10.0.0.0/", "10.0.0.0/8/8", "localhost"})
    EXPECT_FAILS(Network::Parse(text), "an IP address") << text;
}

TEST(RetryAfter, CountsADateFromTheResponsesOwn) {
  constexpr std::time_t kExample = 784111777;  // The date in RFC 9110, section 5.6.7.
  const std::string date = "Sun, 06 Nov 1994 08:49:37 GMT";
  EXPECT_EQ(RetryAfter({{"retry-after", " 120 "}}, 0), 120s);
  EXPECT_EQ(RetryAfter({{"Retry-After", date}}, kExample - 5), 5s);
  EXPECT_EQ(RetryAfter({{"Retry-After", date}}, kExample + 5), 0s);
  EXPECT_EQ(RetryAfter({{"Retry-After", date}, {"Date", "Sun, 06 Nov 1994 08:49:30 GMT"}}, 0), 7s);
  for (const char* text : {"", "-1", "soon", "1.5"})
    EXPECT_EQ(RetryAfter({{"Retry-After", text}}, 0), 0s) << text;
}

TEST(BearerTokens, StandForTheirChainUntilTheyExpireAndForNothingElse) {
  const Vouchers vouchers("key");
  BearerTokens tokens(vouchers, 60s);
  const std::string token = tokens.Issue(std::string(64, 'a'), "chain", 1000);
  EXPECT_EQ(tokens.Redeem(token, 1060), "chain");
  EXPECT_EQ(tokens.Redeem(token, 1061), std::nullopt);
  EXPECT_FALSE(tokens.IsFreshChallenge(token, 1000));
  EXPECT_EQ(BearerTokens(Vouchers("other"), 60s).Redeem(token, 1000), std::nullopt);
  for (size_t i = 0; i < token.size(); ++i) {
    std::string altered = token;
    altered[i] ^= 1;
    EXPECT_EQ(tokens.Redeem(altered, 1000), std::nullopt) << altered;
  }
}

}  // namespace
}  // namespace fedpress
