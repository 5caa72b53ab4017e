// A client's public values for one attempt, and the signature that says whose they are.

#ifndef FEDPRESS_PRIVACY_ROUND_KEYS_H_
#define FEDPRESS_PRIVACY_ROUND_KEYS_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/certificate.h"
#include "privacy/messages.h"

namespace fedpress {

struct PublicKeys {
  struct OfSum {
    PublicKey pair;
    PublicKey own_seed;  // A commitment.
  };

  // The mark is a bit that X25519 ignores (RFC 7748, section 5). So it is signed, and is passed on
  // and accepted by those who know nothing of it. It cannot be in a key that the server remakes.
  void MarkAsBindingTerms() { shares.back() |= std::byte{0x80}; }
  bool BindsTerms() const { return (shares.back() & std::byte{0x80}) != std::byte{0}; }

  PublicKey shares;
  std::array<OfSum, kSums> sums;
};

// What the keys are for, so that they cannot be shown in another round.
struct Occasion {
  uint64_t job_id = 0;
  uint64_t version = 0;
};

// A schema::RoundKeys. `certificates` are PEM text. Without TLS, they and `sign` are empty.
Result<std::string> SignRoundKeys(const PublicKeys& keys, const Occasion& occasion,
                                  std::string_view certificates, const Signer& sign);

struct SignedKeys {
  // Fails if they have a certificate and not its signature.
  static Result<SignedKeys> Open(ByteView message, const Occasion& occasion);

  // For a message that has been opened before.
  static Result<PublicKeys> Peek(ByteView message);
  static bool Rotates(ByteView message);

  PublicKeys keys;
  CertificateChain chain;  // Empty if they are not signed.
};

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_ROUND_KEYS_H_
