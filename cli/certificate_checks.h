// What `enroll` and `renew` check about the certificates that they hand out.

#ifndef FEDPRESS_CLI_CERTIFICATE_CHECKS_H_
#define FEDPRESS_CLI_CERTIFICATE_CHECKS_H_

#include <optional>
#include <string>

#include <fmt/core.h>
#include <openssl/x509v3.h>

#include "core/address.h"
#include "core/text.h"
#include "server/auth/certificates.h"

namespace fedpress::cli {

// What an authority issues ends when it does, if that is sooner. This is a warning for that case.
inline std::optional<std::string> DescribeEarlyEnd(const Identity& issued,
                                                   const Identity& authority) {
  const auto end_of = [](const Identity& identity) {
    return SecondsOf(X509_get0_notAfter(ParseCertificate(identity.certificate).get()));
  };
  if (end_of(issued) < end_of(authority)) return std::nullopt;
  return fmt::format("the certificate expires early, at {}, when the job's authority does",
                     UtcText(end_of(authority)));
}

// Whether clients that dial `host` will accept the server's certificate.
inline bool CoversHost(const std::string& certificate, const std::string& host) {
  const Certificate parsed = ParseCertificate(certificate);
  if (!parsed) return false;
  return IsIpAddress(host)
             ? X509_check_ip_asc(parsed.get(), host.c_str(), 0) == 1
             : X509_check_host(parsed.get(), host.data(), host.size(), 0, nullptr) == 1;
}

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_CERTIFICATE_CHECKS_H_
