#include "client/session/statement_check.h"

#include <optional>

#include "compression/flatbuffer.h"
#include "compression/publication.h"
#include "core/certificate.h"
#include "core/errors.h"
#include "core/text.h"

namespace fedpress::internal {
namespace {

// Where there is a `peer_ca`, `ca` is for whatever ends TLS, which must not be able to sign.
Status CheckSignature(const v1::Publication& publication, const ClientOptions& options) {
  const std::string& trusted = options.peer_ca.empty() ? options.ca : options.peer_ca;
  if (trusted.empty()) {
    return Unauthenticated(
        "the credentials name no authority to check it by; give the job's as peer_ca");
  }
  const std::optional<CertificateChain> signer =
      CertificateChain::FromDer(publication.certificates());
  if (!signer || signer->empty()) return Unauthenticated("it is not signed");
  if (signer->Subject() != kPublisherSubject)
    return Unauthenticated("it is signed by {}, and not by {}", signer->Subject(),
                           kPublisherSubject);
  if (!signer->IsServerOf(CertificateChain::FromPem(trusted))) {
    return Unauthenticated("its signer has no server's certificate from {} that is valid now",
                           options.peer_ca.empty() ? "ca" : "peer_ca");
  }
  if (signer->HasSigned(SignedText(publication.statement()), publication.signature())) return {};
  return Unauthenticated("its signature is wrong");
}

}  // namespace

Result<schema::StatementT> CheckStatement(const v1::Publication& publication,
                                          const std::string& job, const ClientOptions& options) {
  const bool needs_signature = !options.insecure || !options.ca.empty() || !options.peer_ca.empty();
  if (needs_signature) RETURN_IF_ERROR(CheckSignature(publication, options));
  ASSIGN_OR_RETURN(schema::StatementT statement,
                   Parsed<schema::StatementT>(AsBytes(publication.statement())));
  if (job.empty() ? !statement.is_main_job : statement.job != job)
    return Unauthenticated("it is of another job, {}", Quoted(statement.job));
  const int64_t now = UnixMilliseconds();
  if (!needs_signature || now <= statement.expires_ms) return statement;
  return Unauthenticated("its signature expired {} s ago, by this device's clock",
                         now / 1000 - statement.expires_ms / 1000);
}

}  // namespace fedpress::internal
