// fedpress renew

#include "cli/certificate_checks.h"
#include "cli/commands.h"
#include "cli/identity_files.h"
#include "cli/output.h"
#include "core/errors.h"
#include "core/text.h"
#include "server/auth/certificates.h"
#include "server/config/job_config.h"

namespace fedpress::cli {
namespace {

Status RenewEnrolmentAuthority(const JobConfig& config) {
  const EnrolmentFiles& files = config.tls.enrolment.value();
  const Result<std::string> earlier = ReadCertificates(files.certificate);
  RETURN_IF_ERROR(WriteEnrolmentAuthority(config));
  fmt::print("Wrote {} and {}. A running server uses them within two seconds.\n",
             files.certificate.string(), files.key.string());
  if (!earlier.ok()) return {};
  fmt::print(
      "What the earlier one has signed stays valid, unless you revoke it with --certificate {}\n",
      Fingerprint(*ParseCertificate(*earlier)));
  return {};
}

}  // namespace

Status Run(const RenewArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
  const TlsConfig& tls = config.tls;
  if (config.insecure || !tls.ca) return FailedPrecondition("the job has no authority of its own");
  if (arguments.enrolment) {
    RETURN_IF_ERROR(RenewEnrolmentAuthority(config));
    arguments.Audit("renew", "the enrolment authority");
    return {};
  }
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
  RETURN_IF_ERROR(WriteServersIdentity(*renewed, tls.certificate, tls.key, config));
  arguments.Audit("renew", "the server's certificate, for " + Joined(hosts));
  fmt::print("Wrote {} for {}. A running server uses it within two seconds.\n",
             tls.certificate.string(), Joined(hosts));
  return {};
}

}  // namespace fedpress::cli
