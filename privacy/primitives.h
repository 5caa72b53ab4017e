// X25519, HKDF, AES-GCM and AES-CTR, from OpenSSL or, in the edge library, Mbed TLS.

#ifndef FEDPRESS_PRIVACY_PRIMITIVES_H_
#define FEDPRESS_PRIVACY_PRIMITIVES_H_

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "core/bytes.h"
#include "core/crypto.h"
#include "core/entropy.h"
#include "fedpress/status.h"

namespace fedpress {

// Bytes that are overwritten when they go.
template <size_t kSize>
struct Wiped : std::array<std::byte, kSize> {
  ~Wiped() { Wipe(*this); }
};

using Secret = Wiped<32>;
using PublicKey = std::array<std::byte, 32>;
using Octets = std::vector<uint8_t>;

inline ByteView AsBytes(const Octets& octets) { return std::as_bytes(std::span(octets)); }
inline Octets ToOctets(ByteView bytes) {
  return {As<uint8_t>(bytes).begin(), As<uint8_t>(bytes).end()};
}

inline Secret RandomSecret() {
  Secret secret{};
  FillWithEntropy(secret);
  return secret;
}

// What shows later that a secret is the right one, and tells nothing of it.
PublicKey Commitment(const Secret& secret);

// An X25519 key.
class ExchangeKey {
 public:
  explicit ExchangeKey(const Secret& secret);

  PublicKey public_key() const;

  // Fails for a key that would give a known result.
  Result<Secret> Agree(const PublicKey& peer) const;

 private:
  struct Loaded;
  std::shared_ptr<Loaded> loaded_;
};

// HKDF-SHA-256.
Secret Derive(const Secret& secret, std::string_view purpose, ByteView context);

// AES-256-GCM. A key must seal one message only. Open fails if the message was altered.
Octets Seal(const Secret& key, ByteView message);
bool Open(const Secret& key, ByteView sealed, MutableBytes message);

// The start of stream number `stream` of AES-256-CTR.
void FillWithKeyStream(const Secret& key, uint64_t stream, MutableBytes bytes);

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_PRIMITIVES_H_
