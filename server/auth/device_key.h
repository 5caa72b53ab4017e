#ifndef FEDPRESS_SERVER_AUTH_DEVICE_KEY_H_
#define FEDPRESS_SERVER_AUTH_DEVICE_KEY_H_

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/pem.h"

namespace fedpress {

// The public key of a device that enrols. It is on P-256, which every keystore has.
class DeviceKey {
 public:
  // From a SubjectPublicKeyInfo in DER, or a certificate. Nothing for any other kind of key.
  static std::optional<DeviceKey> FromDer(std::string_view der);
  static std::optional<DeviceKey> Of(const X509& certificate);

  // The keys, of which there are two, that could have made this signature (SEC 1, 4.1.6). None if
  // it is no ECDSA signature on P-256.
  static std::vector<DeviceKey> Recover(std::string_view message, std::string_view signature);

  bool HasSigned(std::string_view message, std::string_view signature) const;

  // The first 32 hex digits of the SHA-256 of its SubjectPublicKeyInfo.
  std::string Id() const;

  void PutInto(X509& certificate) const;

  bool operator==(const DeviceKey&) const = default;

 private:
  explicit DeviceKey(std::string point) : point_(std::move(point)) {}

  // Uncompressed. OpenSSL's decoders for keys would take most of an enrolment's time.
  std::string point_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_DEVICE_KEY_H_
