// Mbed TLS's C structures, as C++ objects. Only its interfaces that have no global state are used.

#ifndef FEDPRESS_CORE_MBEDTLS_OBJECTS_H_
#define FEDPRESS_CORE_MBEDTLS_OBJECTS_H_

#include <array>
#include <cstdint>

#include <mbedtls/sha256.h>

#include "core/bytes.h"
#include "core/crypto.h"
#include "core/entropy.h"

namespace fedpress::mbed {

template <typename Struct, void (*kInit)(Struct*), void (*kFree)(Struct*)>
struct Object : Struct {
  Object() { kInit(this); }
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  ~Object() { kFree(this); }
};

inline const uint8_t* In(ByteView bytes) { return As<uint8_t>(bytes).data(); }
inline const uint8_t* In(std::string_view text) { return In(AsBytes(text)); }
inline uint8_t* Out(MutableBytes bytes) { return AsMutable<uint8_t>(bytes).data(); }

inline void Expect(int error) { ExpectOfCrypto(error == 0); }

inline int Random(void* /*context*/, uint8_t* out, size_t size) {
  FillWithEntropy(std::as_writable_bytes(std::span(out, size)));
  return 0;
}

inline std::array<std::byte, 32> Digest(ByteView bytes) {
  std::array<std::byte, 32> digest{};
  Expect(mbedtls_sha256(In(bytes), bytes.size(), Out(digest), /*is224=*/0));
  return digest;
}

}  // namespace fedpress::mbed

#endif  // FEDPRESS_CORE_MBEDTLS_OBJECTS_H_
