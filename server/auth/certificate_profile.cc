#include "server/auth/certificate_profile.h"

#include <memory>

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include "core/errors.h"
#include "core/hash.h"

namespace fedpress {
namespace {

using Extension = std::unique_ptr<X509_EXTENSION, OpenSslDeleter<X509_EXTENSION_free>>;

bool SetNames(X509& subject, const CertificateProfile& profile, const X509& issuer) {
  const auto add = [&](int attribute, const char* value) {
    return X509_NAME_add_entry_by_NID(X509_get_subject_name(&subject), attribute, MBSTRING_UTF8,
                                      reinterpret_cast<const unsigned char*>(value), -1, -1,
                                      0) == 1;
  };
  const bool is_named =
      profile.common_name.empty()
          ? X509_set_subject_name(&subject, X509_get_subject_name(&issuer)) == 1
          : (profile.unit == nullptr || add(NID_organizationalUnitName, profile.unit)) &&
                add(NID_commonName, profile.common_name.c_str());
  return is_named && X509_set_issuer_name(&subject, X509_get_subject_name(&issuer)) == 1;
}

bool SetPeriod(X509& subject, std::chrono::seconds lifetime, const X509& issuer) {
  if (X509_gmtime_adj(X509_getm_notBefore(&subject), -kBackdating.count()) == nullptr ||
      X509_gmtime_adj(X509_getm_notAfter(&subject), lifetime.count()) == nullptr)
    return false;
  return ASN1_TIME_compare(X509_get0_notAfter(&issuer), X509_get0_notAfter(&subject)) >= 0 ||
         X509_set1_notAfter(&subject, X509_get0_notAfter(&issuer)) == 1;
}

bool AddExtensions(X509& subject, const CertificateProfile& profile, X509& issuer) {
  X509V3_CTX context{};
  X509V3_set_ctx(&context, &issuer, &subject, nullptr, nullptr, 0);
  for (const auto& [id, value] : profile.extensions) {
    const Extension extension(X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()));
    if (extension == nullptr || X509_add_ext(&subject, extension.get(), -1) != 1) return false;
  }
  return true;
}

}  // namespace

CertificateProfile CertificateProfile::ForLeaf(std::string common_name, std::string purpose,
                                               std::chrono::seconds lifetime) {
  return {std::move(common_name),
          lifetime,
          {{NID_basic_constraints, "critical,CA:FALSE"},
           {NID_key_usage, "critical,digitalSignature"},
           {NID_ext_key_usage, std::move(purpose)},
           {NID_subject_key_identifier, "hash"},
           {NID_authority_key_identifier, "keyid"}}};
}

Status SignCertificate(X509& subject, const CertificateProfile& profile, X509& issuer,
                       EVP_PKEY& issuer_key) {
  if (&issuer != &subject && SecondsOf(X509_get0_notAfter(&issuer)) < std::time(nullptr))
    return CheckPeriod(issuer, "the authority's");
  if (X509_set_version(&subject, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(&subject), RandomId()) == 1 &&
      SetPeriod(subject, profile.lifetime, issuer) && SetNames(subject, profile, issuer) &&
      AddExtensions(subject, profile, issuer) && X509_sign(&subject, &issuer_key, EVP_sha256()) > 0)
    return {};
  const char* reason = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return Internal("OpenSSL could not make a certificate: {}",
                  reason != nullptr ? reason : "no reason given");
}

}  // namespace fedpress
