// How a published model is hashed and signed, alike at both ends. A signature covers a statement,
// that a manifest and the tensors' digests, and each of those the tensor's chunks.

#ifndef FEDPRESS_COMPRESSION_PUBLICATION_H_
#define FEDPRESS_COMPRESSION_PUBLICATION_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compression/manifest.h"
#include "core/crypto.h"

namespace fedpress {

inline constexpr size_t kDigestBytes = 32;

// As CertificateChain::Subject gives it. A relay's certificate also serves, but has a unit.
inline constexpr std::string_view kPublisherSubject = "\"CN=fedpress server\"";

// The key also signs TLS handshakes, in which a peer may choose the first 32 bytes. So these words
// are longer.
inline std::string SignedText(std::string_view statement) {
  return "fedpress published model, statement 1\n" + std::string(statement);
}

// The time of statements.
inline int64_t UnixMilliseconds() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

// Whether a published model has values for this tensor. The digest of any other is zeros.
inline bool IsPublished(const TensorSlot& slot) {
  return slot.role != Role::kLocal && slot.type.bytes() > 0;
}

// `chunk_hashes` has the Sha256 of each chunk's values, in the tensor's own dtype, in order.
inline std::string TensorDigest(std::string_view chunk_hashes) {
  return FromHex(Sha256(chunk_hashes)).value_or("");
}

inline std::string ModelHash(std::string_view manifest, std::string_view digests) {
  return Sha256(Sha256(manifest) + std::string(digests));
}

// The short names by which requests refer to these. Nothing is trusted for its id.
inline uint64_t IdOfDigest(std::string_view digest) { return Load<uint64_t>(AsBytes(digest)); }
inline uint64_t IdOfHash(std::string_view hex) { return IdOfDigest(FromHex(hex).value()); }

inline std::vector<uint64_t> IdsOfDigests(std::string_view digests) {
  std::vector<uint64_t> ids;
  for (; digests.size() >= kDigestBytes; digests.remove_prefix(kDigestBytes))
    ids.push_back(IdOfDigest(digests));
  return ids;
}

}  // namespace fedpress

#endif  // FEDPRESS_COMPRESSION_PUBLICATION_H_
