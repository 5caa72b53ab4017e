#include "server/auth/bearer_tokens.h"

#include <utility>

#include <fmt/core.h>

#include "core/hash.h"

namespace fedpress {
namespace {

constexpr std::time_t kChallengeSeconds = 120;  // A keystore may have to ask its user.
constexpr size_t kSubjectCharacters = 32;

}  // namespace

std::string BearerTokens::Challenge(std::time_t now) const {
  return vouchers_.Issue("challenge", {fmt::format("{:x}", RandomId()), now + kChallengeSeconds});
}

bool BearerTokens::IsFreshChallenge(std::string_view challenge, std::time_t now) const {
  return vouchers_.Redeem("challenge", challenge, now).has_value();
}

std::string BearerTokens::Issue(const std::string& fingerprint, std::string chain,
                                std::time_t now) {
  const Vouchers::Voucher token{fingerprint.substr(0, kSubjectCharacters), now + lifetime_.count()};
  const MutexLock lock(mutex_);
  holders_.Trim([now](const Holder& holder) { return holder.expires < now; });
  chain.shrink_to_fit();
  const size_t bytes = chain.size();
  holders_.Put(token.subject, {std::move(chain), token.expires}, bytes);
  return vouchers_.Issue("token", token);
}

std::optional<std::string> BearerTokens::Redeem(std::string_view token, std::time_t now) const {
  const std::optional<Vouchers::Voucher> voucher = vouchers_.Redeem("token", token, now);
  if (!voucher) return std::nullopt;
  const MutexLock lock(mutex_);
  const Holder* holder = holders_.Find(voucher->subject);
  return holder != nullptr ? std::optional(holder->chain) : std::nullopt;
}

}  // namespace fedpress
