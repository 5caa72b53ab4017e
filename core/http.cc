#include "core/http.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr std::string_view kUnreserved =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";

uint16_t DefaultPort(bool has_tls) { return has_tls ? 443 : 80; }

std::optional<std::time_t> ParseHttpDate(const std::string& text) {
  constexpr std::string_view kMonths = "JanFebMarAprMayJunJulAugSepOctNovDec";
  std::array<char, 4> month{};
  unsigned day = 0, hour = 0, minute = 0, second = 0;
  int year = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): no field can overflow.
  if (std::sscanf(text.c_str(), "%*3s, %2u %3s %4d %2u:%2u:%2u", &day, month.data(), &year, &hour,
                  &minute, &second) != 6 ||
      !text.ends_with(" GMT"))
    return std::nullopt;
  const size_t at = kMonths.find(month.data());
  const auto date = std::chrono::year(year) / static_cast<int>(at / 3 + 1) / std::chrono::day(day);
  if (at == std::string_view::npos || at % 3 != 0 || !date.ok() || hour > 23 || minute > 59 ||
      second > 60)
    return std::nullopt;
  const std::chrono::seconds midnight = std::chrono::sys_days(date).time_since_epoch();
  return static_cast<std::time_t>(midnight.count() + 3600 * hour + 60 * minute + second);
}

}  // namespace

UrlParts SplitUrl(std::string_view url) {
  const size_t origin_end = IsUrl(url) ? url.find_first_of("/?", url.find("://") + 3) : url.size();
  const std::string origin(url.substr(0, origin_end));
  const std::string rest(url.substr(origin.size()));
  return {origin, rest.starts_with('/') ? rest : "/" + rest};
}

Result<Url> Url::Parse(std::string_view text) {
  text = Trimmed(text);
  // The text is not quoted if it has a login, which may be a password.
  if (text.find('@') != std::string_view::npos)
    return InvalidArgument("expected a URL without a user name or password");
  const Status bad =
      InvalidArgument(R"(expected a URL, as in "https://fl.example.org", got {})", Quoted(text));
  const size_t scheme_end = text.find("://");
  const std::string scheme = Lowercase(text.substr(0, scheme_end));
  if (!IsUrl(text) || (scheme != "https" && scheme != "http")) return bad;
  text.remove_prefix(scheme_end + 3);

  Url url{.has_tls = scheme == "https"};
  std::string authority = Lowercase(text.substr(0, text.find('/')));
  url.path = text.substr(authority.size());
  url.path.erase(url.path.find_last_not_of('/') + 1);
  if (authority.ends_with(']') || authority.find(':') == std::string::npos)
    authority += fmt::format(":{}", DefaultPort(url.has_tls));
  const Result<Address> address = Address::Parse(authority);
  if (!address.ok() ||
      url.path.find_first_not_of(std::string(kUnreserved) + "/%+:") != std::string::npos)
    return bad;
  url.address = *address;
  return url;
}

Result<std::vector<Url>> Url::ParseList(std::string_view text) {
  std::vector<Url> list;
  for (const std::string_view item : Split(text, ',')) {
    ASSIGN_OR_RETURN(list.emplace_back(), Parse(item));
  }
  return list;
}

std::string Url::Origin() const {
  std::string authority = address.ToString();
  if (address.port == DefaultPort(has_tls)) authority.erase(authority.rfind(':'));
  return (has_tls ? "https://" : "http://") + authority;
}

std::string HeaderOf(const HttpHeaders& headers, std::string_view name) {
  std::vector<std::string> values;
  for (const auto& [key, value] : headers) {
    if (key.size() == name.size() && Lowercase(key) == name) values.emplace_back(Trimmed(value));
  }
  return Joined(values);
}

std::string MediaTypeOf(const HttpHeaders& headers) {
  const std::string type = HeaderOf(headers, "content-type");
  return Lowercase(Trimmed(Split(type, ';').front()));
}

std::chrono::seconds RetryAfter(const HttpHeaders& headers, std::time_t now) {
  const std::string text = HeaderOf(headers, "retry-after");
  if (const auto seconds = ParseWhole<uint32_t>(text)) return std::chrono::seconds(*seconds);
  const std::optional<std::time_t> until = ParseHttpDate(text);
  if (!until) return {};
  const std::time_t from = ParseHttpDate(HeaderOf(headers, "date")).value_or(now);
  return std::chrono::seconds(std::max<std::time_t>(0, *until - from));
}

std::string PercentEncoded(std::string_view text) {
  std::string encoded;
  for (const char byte : text) {
    encoded += kUnreserved.find(byte) != std::string_view::npos
                   ? std::string(1, byte)
                   : fmt::format("%{:02X}", static_cast<uint8_t>(byte));
  }
  return encoded;
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const std::optional<uint8_t> byte = text.size() >= 3 && text[0] == '%'
                                            ? ParseWhole<uint8_t>(text.substr(1, 2), 16)
                                            : std::nullopt;
    decoded += byte ? static_cast<char>(*byte) : text[0];
    text.remove_prefix(byte ? 3 : 1);
  }
  return decoded;
}

}  // namespace fedpress
