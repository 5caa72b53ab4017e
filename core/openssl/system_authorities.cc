#include "core/system_authorities.h"

#include <unistd.h>

#include <cstdlib>
#include <initializer_list>

#include <openssl/x509.h>

namespace fedpress {
namespace {

bool IsReadablePath(const char* path) { return access(path, R_OK) == 0; }

std::string ChosenOrFirstReadable(const char* variable, std::initializer_list<const char*> paths) {
  if (const char* chosen = secure_getenv(variable)) return chosen;
  for (const char* path : paths) {
    if (IsReadablePath(path)) return path;
  }
  return "";
}

}  // namespace

std::optional<AuthorityPaths> SystemAuthoritiesUnknownToOpenSsl() {
  if (IsReadablePath(X509_get_default_cert_file()) || IsReadablePath(X509_get_default_cert_dir()))
    return std::nullopt;
  return AuthorityPaths{
      ChosenOrFirstReadable(X509_get_default_cert_file_env(),
                            {"/etc/ssl/certs/ca-certificates.crt",  // Debian, Ubuntu and Arch
                             "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // Red Hat
                             "/etc/ssl/ca-bundle.pem",                             // SUSE
                             "/etc/ssl/cert.pem"}),
      ChosenOrFirstReadable(X509_get_default_cert_dir_env(), {"/etc/ssl/certs"})};
}

}  // namespace fedpress
