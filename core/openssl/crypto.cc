#include "core/crypto.h"

#include <algorithm>
#include <array>
#include <memory>

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "core/entropy.h"
#include "core/errors.h"

namespace fedpress {
namespace {

using Digest = std::array<unsigned char, 32>;

class Sha256Stream {
 public:
  Sha256Stream() {
    ExpectOfCrypto(context_ != nullptr && EVP_DigestInit(context_.get(), EVP_sha256()) == 1);
  }

  void Add(ByteView bytes) {
    ExpectOfCrypto(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  }

  std::string Finish() {
    Digest digest{};
    ExpectOfCrypto(EVP_DigestFinal(context_.get(), digest.data(), nullptr) == 1);
    return Hex(AsText(BytesOf(digest)));
  }

 private:
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(),
                                                                   EVP_MD_CTX_free};
};

}  // namespace

std::string Sha256(std::string_view bytes) { return Sha256(std::array{Mapping{AsBytes(bytes)}}); }

std::string Sha256(std::span<const Mapping> parts) {
  Sha256Stream stream;
  for (const Mapping& part : parts) stream.Add(part.bytes);
  return stream.Finish();
}

Result<std::string> Sha256(const File& file) {
  constexpr uint64_t kBlockBytes = 1 << 18;
  ASSIGN_OR_RETURN(const uint64_t size, file.Size());
  Sha256Stream stream;
  Buffer block;
  for (uint64_t offset = 0; offset < size; offset += kBlockBytes) {
    RETURN_IF_ERROR(file.ReadAt(offset, block.Reset(std::min(kBlockBytes, size - offset))));
    stream.Add(block.bytes());
  }
  return stream.Finish();
}

std::string Base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

void Wipe(MutableBytes bytes) { OPENSSL_cleanse(bytes.data(), bytes.size()); }

std::string Hmac(std::string_view key, std::string_view message) {
  Digest digest{};
  ExpectOfCrypto(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                      As<unsigned char>(AsBytes(message)).data(), message.size(), digest.data(),
                      nullptr) != nullptr);
  return {digest.begin(), digest.end()};
}

bool EqualInConstantTime(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string RandomKey() {
  Digest key{};
  FillWithEntropy(std::as_writable_bytes(std::span(key)));
  return {key.begin(), key.end()};
}

}  // namespace fedpress
