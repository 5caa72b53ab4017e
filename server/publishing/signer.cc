#include "server/publishing/signer.h"

#include "compression/publication.h"
#include "core/errors.h"

namespace fedpress {

Result<Identity> ReadPublishingIdentity(const JobConfig& config) {
  const TlsConfig& tls = config.tls;
  const Path folder = tls.ca.value_or(tls.certificate).parent_path();
  const Path own = folder / "publisher.crt";
  const bool has_own = Exists(own);
  if (config.insecure && !has_own) return Identity();
  const Path& file = has_own ? own : tls.certificate;
  ASSIGN_OR_RETURN(Identity identity,
                   Identity::Read(file, has_own ? folder / "publisher.key" : tls.key));
  const std::string subject = CertificateChain::FromPem(identity.certificate).Subject();
  if (subject == kPublisherSubject) return identity;
  return FailedPrecondition(
      "{} cannot sign published models, since its subject is {}. Put a server's certificate for {} "
      "from the clients' authority in {}, and its key beside it in publisher.key",
      file.string(), subject, kPublisherSubject, own.string());
}

}  // namespace fedpress
