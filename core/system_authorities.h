// Finds the system's certificate authorities for a build that carries its own TLS libraries.

#ifndef FEDPRESS_CORE_SYSTEM_AUTHORITIES_H_
#define FEDPRESS_CORE_SYSTEM_AUTHORITIES_H_

#include <optional>
#include <string>

namespace fedpress {

// Either is empty if the system has none.
struct AuthorityPaths {
  std::string bundle;  // A PEM file.
  std::string folder;  // Of certificates that are named by their hashes.
};

// Nothing if OpenSSL's built-in paths exist, since the libraries' defaults are then right. A
// wheel's OpenSSL was built elsewhere: for it, SSL_CERT_FILE and SSL_CERT_DIR, or else the paths
// that Linux distributions use.
std::optional<AuthorityPaths> SystemAuthoritiesUnknownToOpenSsl();

}  // namespace fedpress

#endif  // FEDPRESS_CORE_SYSTEM_AUTHORITIES_H_
