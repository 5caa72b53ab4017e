#include "server/auth/bearer_tokens.h"

#include <utility>

#include <fmt/core.h>

#include "core/hash.h"

namespace fedpress {
namespace {

constexpr std::time_t kChallengeSeconds = 120;  // A keystore may have to ask its user.
constexpr std::time_t kSweepSeconds = 60;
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
  if (now >= next_sweep_) {
    std::erase_if(holders_, [now](const auto& entry) { return entry.second.expires < now; });
    next_sweep_ = now + kSweepSeconds;
  }
  holders_[token.subject] = {std::move(chain), token.expires};
  return vouchers_.Issue("token", token);
}

std::optional<std::string> BearerTokens::Redeem(std::string_view token, std::time_t now) const {
  const std::optional<Vouchers::Voucher> voucher = vouchers_.Redeem("token", token, now);
  if (!voucher) return std::nullopt;
  const MutexLock lock(mutex_);
  const auto found = holders_.find(voucher->subject);
  return found != holders_.end() ? std::optional(found->second.chain) : std::nullopt;
}

}  // namespace fedpress
