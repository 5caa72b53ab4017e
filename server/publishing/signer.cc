#include "server/publishing/signer.h"

#include "compression/publication.h"
#include "core/errors.h"

namespace fedpress {

Result<Identity> ReadPublishingIdentity(const JobConfig& config) {
  const TlsConfig& tls = config.tls;
  const Path own = tls.PublisherFile("crt");
  const bool has_own = Exists(own);
  if (config.insecure && !has_own) return Identity();
  const Path& file = has_own ? own : tls.certificate;
  ASSIGN_OR_RETURN(Identity identity,
                   Identity::Read(file, has_own ? tls.PublisherFile("key") : tls.key));
  const std::string subject = CertificateChain::FromPem(identity.certificate).Subject();
  if (subject == kPublisherSubject) return identity;
  return FailedPrecondition(
      "{} cannot sign published models, since its subject is {}. Put a server's certificate for {} "
      "from the clients' authority in {}, and its key beside it in publisher.key",
      file.string(), subject, kPublisherSubject, own.string());
}

Status CheckCanSign(const JobConfig& config) {
  if (config.publish.model.value_or(PublishPolicy::kNone) == PublishPolicy::kNone) return {};
  return Within(ReadPublishingIdentity(config).status(), "publish.model");
}

}  // namespace fedpress
