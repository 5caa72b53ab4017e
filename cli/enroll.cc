// fedpress enroll

#include "cli/commands.h"
#include "client/credentials.h"
#include "core/errors.h"
#include "core/report.h"
#include "server/job/job_config.h"
#include "server/rpc/certificates.h"

namespace fedpress::cli {
namespace {

Status AddCertificates(const JobConfig& config, const Address& server, ClientOptions& options) {
  // The server's certificate need not be where the CA's key is kept.
  const Result<std::string> certificate = ReadCertificate(config.tls.certificate);
  if (certificate.ok() && !CoversHost(*certificate, server.host)) {
    return FailedPrecondition(
        "clients would refuse the server at {}, since {} is not valid for that host. Choose "
        "another with --server, or make the job with `fedpress init --host {}`",
        server.ToString(), config.tls.certificate.string(), server.host);
  }
  ASSIGN_OR_RETURN(const Identity authority, Identity::Read(config.tls.ca, config.tls.ca_key));
  ASSIGN_OR_RETURN(const Identity client, IssueClientIdentity(authority, options.name));
  options.ca = authority.certificate;
  options.certificate = client.certificate;
  options.key = client.key;
  return {};
}

}  // namespace

Status Run(const EnrollArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, ReadJobFile(arguments.job_file));
  RETURN_IF_ERROR(CheckClientName(arguments.name));
  if (Exists(arguments.output)) {
    return FailedPrecondition("{} exists; enroll replaces nothing", arguments.output);
  }
  Address server = config.address;
  if (arguments.server) {
    ASSIGN_OR_RETURN(server, Within(Address::Parse(*arguments.server), "--server"));
  }
  if (server.port == 0) return InvalidArgument("clients cannot dial port 0; give --server");

  ClientOptions options{
      .server = server.ToString(), .insecure = config.insecure, .name = arguments.name};
  if (!config.insecure) RETURN_IF_ERROR(AddCertificates(config, server, options));
  RETURN_IF_ERROR(WriteFile(arguments.output, FormatCredentials(options), Access::kOwnerOnly));
  fmt::print("Wrote {}, with which {} connects to {}.\n", arguments.output, options.name,
             options.server);
  return {};
}

}  // namespace fedpress::cli
