// Signatures by a client's own key: ECDSA in DER or RSA PKCS #1 v1.5, both over SHA-256, or EdDSA.

#ifndef FEDPRESS_CORE_SIGNATURE_H_
#define FEDPRESS_CORE_SIGNATURE_H_

#include <functional>
#include <string>
#include <string_view>

#include "core/pem.h"

namespace fedpress {

using Signer = std::function<Result<std::string>(std::string_view message)>;

// `key` is PEM text.
Signer SignerWith(std::string key);

bool IsSignatureOf(const X509& certificate, std::string_view message, std::string_view signature);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_SIGNATURE_H_
