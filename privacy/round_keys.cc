#include "privacy/round_keys.h"

#include "core/errors.h"

namespace fedpress {
namespace {

constexpr size_t kMostCertificateBytes = 16384;

std::string Statement(const PublicKeys& keys, const Occasion& occasion) {
  return fmt::format("fedpress round keys{}{}", AsText(BytesOf(occasion)), AsText(BytesOf(keys)));
}

Result<PublicKeys> KeysIn(const schema::RoundKeysT& message) {
  if (message.values.size() == sizeof(PublicKeys)) return Load<PublicKeys>(AsBytes(message.values));
  return InvalidArgument("expected {} bytes of round keys, got {}", sizeof(PublicKeys),
                         message.values.size());
}

}  // namespace

Result<std::string> SignRoundKeys(const PublicKeys& keys, const Occasion& occasion,
                                  std::string_view certificates, const Signer& sign) {
  schema::RoundKeysT message;
  message.values = ToOctets(BytesOf(keys));
  message.rotates = true;
  if (!sign) return Serialized(message);

  for (const std::string& der : CertificateChain::FromPem(certificates).Der())
    message.certificates.insert(message.certificates.end(), der.begin(), der.end());
  ASSIGN_OR_RETURN(const std::string signature, sign(Statement(keys, occasion)));
  message.signature = ToOctets(AsBytes(signature));
  return Serialized(message);
}

Result<PublicKeys> SignedKeys::Peek(ByteView message) {
  ASSIGN_OR_RETURN(const auto parsed, Parsed<schema::RoundKeysT>(message));
  return KeysIn(parsed);
}

bool SignedKeys::Rotates(ByteView message) {
  const Result<schema::RoundKeysT> parsed = Parsed<schema::RoundKeysT>(message);
  return parsed.ok() && parsed->rotates;
}

Result<SignedKeys> SignedKeys::Open(ByteView message, const Occasion& occasion) {
  if (message.size() > kMostCertificateBytes)
    return InvalidArgument("round keys may have {} bytes with their certificates, got {}",
                           kMostCertificateBytes, message.size());
  ASSIGN_OR_RETURN(const auto parsed, Parsed<schema::RoundKeysT>(message));
  SignedKeys opened{};
  ASSIGN_OR_RETURN(opened.keys, KeysIn(parsed));
  if (parsed.certificates.empty()) return opened;

  const std::optional<CertificateChain> chain =
      CertificateChain::FromDer(AsText(AsBytes(parsed.certificates)));
  if (!chain) return InvalidArgument("round keys come with a certificate that cannot be read");
  if (!chain->HasSigned(Statement(opened.keys, occasion), AsText(AsBytes(parsed.signature))))
    return InvalidArgument("round keys do not have their certificate's signature for this round");
  opened.chain = *chain;
  return opened;
}

}  // namespace fedpress
