// The key that signs published models.

#ifndef FEDPRESS_SERVER_PUBLISHING_SIGNER_H_
#define FEDPRESS_SERVER_PUBLISHING_SIGNER_H_

#include "server/auth/certificates.h"
#include "server/config/job_config.h"

namespace fedpress {

// As the files are now: publisher.crt and publisher.key if they lie beside the job's authority, and
// otherwise the server's own pair. It is empty for a server without TLS that has neither. Fails if
// no SDK would take that certificate's signature.
Result<Identity> ReadPublishingIdentity(const JobConfig& config);

// Fails if the job's file asks for publishing, and there is no such identity.
Status CheckCanSign(const JobConfig& config);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PUBLISHING_SIGNER_H_
