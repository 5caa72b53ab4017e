#include "core/crypto.h"

#include <algorithm>
#include <array>
#include <memory>

#include <fmt/format.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include "core/errors.h"

namespace fedpress {
namespace {

using Digest = std::array<unsigned char, 32>;

std::string Hex(const Digest& digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

}  // namespace

std::string Sha256(std::string_view bytes) {
  Digest digest{};
  ExpectOfOpenSsl(
      EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr) == 1);
  return Hex(digest);
}

Result<std::string> Sha256(const File& file) {
  constexpr uint64_t kBlockBytes = 1 << 18;
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(),
                                                                        EVP_MD_CTX_free);
  ExpectOfOpenSsl(context != nullptr && EVP_DigestInit(context.get(), EVP_sha256()) == 1);
  Buffer block;
  for (uint64_t offset = 0; offset < size; offset += kBlockBytes) {
    RETURN_IF_ERROR(file.ReadAt(offset, block.Reset(std::min(kBlockBytes, size - offset))));
    ExpectOfOpenSsl(EVP_DigestUpdate(context.get(), block.bytes().data(), block.size()) == 1);
  }
  Digest digest{};
  ExpectOfOpenSsl(EVP_DigestFinal(context.get(), digest.data(), nullptr) == 1);
  return Hex(digest);
}

std::string Hmac(std::string_view key, std::string_view message) {
  Digest digest{};
  ExpectOfOpenSsl(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                       As<unsigned char>(AsBytes(message)).data(), message.size(), digest.data(),
                       nullptr) != nullptr);
  return {digest.begin(), digest.end()};
}

bool EqualInConstantTime(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

Result<std::string> RandomKey() {
  Digest key{};
  if (RAND_priv_bytes(key.data(), key.size()) != 1) return Internal("OpenSSL gave no random bytes");
  return std::string(key.begin(), key.end());
}

}  // namespace fedpress
