#include "server/enrolment/invitation.h"

#include <cctype>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/text.h"
#include "server/enrolment/base64url.h"

namespace fedpress {
namespace {

// No certificate starts like this, so a signature of one cannot pass for an invitation's.
std::string InvitationStatement(const std::string& terms) {
  return "fedpress invitation\n" + terms;
}

}  // namespace

// With the signer in it, an invitation outlasts the replacement of its authority.
Result<std::string> Invitation::Seal(const EnrolmentAuthority& authority) const {
  const std::string terms = nlohmann::json{
      {"id", id},
      {"expires", expires},
      {"uses", uses},
      {"attributes", attributes},
      {"signer",
       authority.pem()}}.dump();
  ASSIGN_OR_RETURN(const std::string signature, authority.Sign(InvitationStatement(terms)));
  return ToBase64Url(terms) + "." + ToBase64Url(signature);
}

Result<SealedInvitation> SealedInvitation::Open(std::string text) {
  const Status damaged = Unauthenticated("the invitation is damaged, cut short or altered");
  std::erase_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; });
  const std::vector<std::string_view> parts = Split(text, '.');
  const std::optional<std::string> terms = FromBase64Url(parts.front());
  const std::optional<std::string> signature = FromBase64Url(parts.back());
  if (parts.size() != 2 || !terms || !signature) return damaged;
  SealedInvitation opened;
  try {
    const nlohmann::json fields = nlohmann::json::parse(*terms);
    fields.at("id").get_to(opened.terms.id);
    fields.at("expires").get_to(opened.terms.expires);
    fields.at("uses").get_to(opened.terms.uses);
    fields.at("attributes").get_to(opened.terms.attributes);
    fields.at("signer").get_to(opened.signer);
  } catch (const nlohmann::json::exception&) {
    return damaged;
  }
  const Certificate signer = ParseCertificate(opened.signer);
  if (!signer || !IsSignatureOf(*signer, InvitationStatement(*terms), *signature) ||
      opened.terms.id.size() != 16 || !FromHex(opened.terms.id))
    return damaged;
  return opened;
}

}  // namespace fedpress
