// fedpress renew

#include "cli/certificate_checks.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/auth/certificates.h"
#include "server/config/job_config.h"

namespace fedpress::cli {
namespace {

// Replaces both files or, if the disk is full, neither. Only its owner can read the key.
Status WriteIdentity(const Identity& identity, const Path& certificate_file, const Path& key_file) {
  const auto draft_of = [](const Path& path, const std::string& pem,
                           Access access) -> Result<DraftFile> {
    ASSIGN_OR_RETURN(DraftFile draft, DraftFile::Create(path, access));
    RETURN_IF_ERROR(draft.file().WriteAt(0, AsBytes(pem)));
    RETURN_IF_ERROR(draft.file().Sync());
    return draft;
  };
  ASSIGN_OR_RETURN(DraftFile new_key, draft_of(key_file, identity.key, Access::kOwnerOnly));
  ASSIGN_OR_RETURN(DraftFile new_certificate,
                   draft_of(certificate_file, identity.certificate, Access::kShared));
  RETURN_IF_ERROR(new_key.Rename());
  RETURN_IF_ERROR(new_certificate.Rename());
  RETURN_IF_ERROR(SyncDirectory("." / key_file.parent_path()));
  return SyncDirectory("." / certificate_file.parent_path());
}

}  // namespace

Status Run(const RenewArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
  const TlsConfig& tls = config.tls;
  if (config.insecure || !tls.ca) return FailedPrecondition("the job has no authority of its own");
  ASSIGN_OR_RETURN(const Identity authority, Identity::Read(*tls.ca, tls.ca_key));
  ASSIGN_OR_RETURN(const std::string pem, ReadCertificates(tls.certificate));
  const Certificate old = ParseCertificate(pem);
  if (tls.server_ca != tls.ca) {
    return FailedPrecondition("{} is from {}, which must renew it", tls.certificate.string(),
                              NameText(X509_get_issuer_name(old.get())));
  }
  std::vector<std::string> hosts = HostsOf(*old);
  for (const std::string& host : arguments.hosts) {
    if (!CoversHost(pem, host)) hosts.push_back(host);
  }
  const Result<Identity> renewed = IssueServerIdentity(authority, hosts);
  if (renewed.status().code() == StatusCode::kInvalidArgument)
    return Within(renewed.status(), "--host");
  RETURN_IF_ERROR(renewed.status());
  if (const auto early = DescribeEarlyEnd(*renewed, authority)) Warn(*early);
  RETURN_IF_ERROR(WriteIdentity(*renewed, tls.certificate, tls.key));
  for (const Path& file : {tls.certificate, tls.key}) MatchOwner(file, config.state_dir);
  fmt::print("Wrote {} for {}. A running server uses it within two seconds.\n",
             tls.certificate.string(), Joined(hosts));
  return {};
}

}  // namespace fedpress::cli
