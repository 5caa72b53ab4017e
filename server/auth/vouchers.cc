#include "server/auth/vouchers.h"

#include <vector>

#include <fmt/core.h>

#include "core/crypto.h"
#include "core/text.h"

namespace fedpress {

std::string Vouchers::Issue(std::string_view purpose, const Voucher& voucher) const {
  constexpr size_t kMacBytes = 16;
  const std::string text = fmt::format("{}.{}.", voucher.subject, voucher.expires);
  return text + Hex(Hmac(key_, fmt::format("{}\n{}", purpose, text)).substr(0, kMacBytes));
}

std::optional<Vouchers::Voucher> Vouchers::Redeem(std::string_view purpose, std::string_view text,
                                                  std::time_t now) const {
  const std::vector<std::string_view> parts = Split(text, '.');
  if (parts.size() != 3) return std::nullopt;
  Voucher voucher{std::string(parts[0]), ParseWhole<std::time_t>(parts[1]).value_or(0)};
  if (voucher.expires < now || !EqualInConstantTime(text, Issue(purpose, voucher)))
    return std::nullopt;
  return voucher;
}

}  // namespace fedpress
