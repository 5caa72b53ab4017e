#include "core/certificate.h"

#include <utility>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress {

std::string PemBlock(std::string_view label, std::string_view der) {
  constexpr size_t kLineLength = 64;
  const std::string text = Base64(der);
  std::string lines;
  for (size_t at = 0; at < text.size(); at += kLineLength)
    lines += text.substr(at, kLineLength) + "\n";
  return fmt::format("-----BEGIN {0}-----\n{1}-----END {0}-----\n", label, lines);
}

std::string PlainPem(std::string_view pem) {
  std::string plain;
  for (const std::string& der : CertificateChain::FromPem(pem).Der())
    plain += PemBlock("CERTIFICATE", der);
  return plain;
}

std::string WhyNotPem(std::string_view text, std::string_view label) {
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (Trimmed(text).empty()) return "it is empty";
  // An ASN.1 sequence with a long length, as certificates, requests and most keys are.
  if (text.size() > 1 && text[0] == '\x30' && (has({"\0", 1}) || (text[1] & 0x80) != 0))
    return "it is binary, such as DER or PKCS #12; convert it to PEM with openssl";
  if (has({"\0", 1})) return "it is UTF-16 or binary data; save it as UTF-8";
  if (!has("BEGIN ")) return "it has no -----BEGIN line";
  if (has("–") || has("—")) return "its hyphens have been turned into typographic dashes";

  const size_t label_at = text.find(fmt::format("{}-----", label));
  if (label_at == std::string_view::npos) {
    for (const auto& [other, kind] : {std::pair{"PRIVATE KEY-----", "a private key"},
                                      {"PUBLIC KEY-----", "a public key"},
                                      {"REQUEST-----", "a certificate request"},
                                      {"CERTIFICATE-----", "a certificate"},
                                      {"PKCS7-----", "a PKCS #7 bundle"}}) {
      if (has(other)) return fmt::format("it is {}", kind);
    }
    return fmt::format("its BEGIN line does not end in {}-----", label);
  }
  if (has("OPENSSH PRIVATE KEY")) return "it is an SSH key";
  if (has("ENCRYPTED") && label == "PRIVATE KEY")
    return "it has a passphrase, which `openssl pkey` can remove";
  const std::string_view body = text.substr(label_at + label.size());
  const size_t end = body.find("-----END");
  if (end == std::string_view::npos) return "it is cut short, before its END line";
  if (body.find('\n') > end) {
    return has("\r") ? "its lines end in CR alone; save it with LF or CRLF"
                     : "its line breaks are lost, or written as \\n";
  }
  const size_t begin = text.rfind("-----BEGIN", label_at);
  const bool starts_line = begin == 0 || begin == std::string_view::npos ||
                           text[begin - 1] == '\n' || text.substr(0, begin) == "\xef\xbb\xbf";
  if (!starts_line || body[end - 1] != '\n')
    return "its lines are indented or quoted; remove all that stands before each";
  if (has("\n\n") || has("\n\r\n")) return "it has blank lines inside, or is damaged";
  return "what stands between its BEGIN and END lines is damaged";
}

}  // namespace fedpress
