#include "server/modes/privacy/secret_draw.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "core/bytes.h"
#include "core/crypto.h"

namespace fedpress {
namespace {

double Uniform(std::string_view key, std::string_view message) {
  return static_cast<double>(Load<uint64_t>(AsBytes(Hmac(key, message)))) * 0x1p-64;
}

}  // namespace

SecretDraw::SecretDraw(const std::string& token_key, double rate)
    : key_(Hmac(token_key, "draws ahead")), rate_(rate) {}

// The gaps between the successes of independent trials are geometric, and have no memory. So the
// rounds are cut into blocks with about one success each, and each block is walked gap by gap from
// its start. That takes a few hashes, however low the rate.
uint64_t SecretDraw::FirstFrom(const std::string& client, uint64_t first, uint64_t last) const {
  const auto block = static_cast<uint64_t>(std::min(std::ceil(1 / rate_), 0x1p32));
  for (uint64_t begin = first - first % block; begin <= last; begin += block) {
    for (uint64_t round = begin; round < begin + block; ++round) {
      const double lot = Uniform(key_, fmt::format("{} {}", round, client));
      const double gap = std::log1p(-lot) / std::log1p(-rate_);
      if (gap >= static_cast<double>(begin + block - round)) break;
      round += static_cast<uint64_t>(gap);
      if (round >= first) return round;
    }
  }
  return last + 1;
}

bool SecretDraw::IsDrawnByVersion(const std::string& token_key, double rate, uint64_t version,
                                  const std::string& client) {
  return Uniform(Hmac(token_key, "draw " + IdText(version)), client) < rate;
}

}  // namespace fedpress
