#include "cli/admin_connection.h"

#include "client/transport/connection_options.h"
#include "client/transport/grpc/channel.h"
#include "client/transport/grpc/tls_diagnosis.h"
#include "client/transport/grpc/verdict.h"
#include "core/descriptors.h"
#include "core/errors.h"
#include "core/toml_reader.h"
#include "proto/wire.h"
#include "server/auth/certificates.h"
#include "server/auth/task_tokens.h"
#include "server/config/job_config.h"
#include "server/storage/snapshot.h"

namespace fedpress::cli {
namespace {

struct Target {
  ClientOptions options;
  std::string secret;  // Without TLS.
};

Result<std::string> AddressOfRunning(const JobConfig& config) {
  ASSIGN_OR_RETURN(const std::optional<LiveStatus> live, ReadLiveStatus(config.state_dir));
  if (!live) return NotFound("no server is running on {}", config.state_dir.string());
  if (live->address.empty()) return Unavailable("the server is still starting; try again");
  ASSIGN_OR_RETURN(Address address, Address::Parse(live->address));
  if (address.IsWildcard()) address.host = "127.0.0.1";
  return address.ToString();
}

// Of several, the leader is found by trying each.
Result<Target> LocalServer(const AdminArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
  ASSIGN_OR_RETURN(const std::string address,
                   config.cluster.etcd.empty() ? AddressOfRunning(config) : config.address);
  Target target;
  if (config.insecure) {
    ASSIGN_OR_RETURN(const Snapshot snapshot, Snapshot::Salvage(config.state_dir));
    ASSIGN_OR_RETURN(const std::string key, snapshot.ReadText(snapshot.job.token_key));
    target = {{.insecure = true, .name = "admin"}, AdminSecret(key)};
  } else {
    const Path beside = Path(arguments.job_file).parent_path() / "tls/admin.toml";
    const Result<ClientOptions> options = ReadCredentials(arguments.credentials.value_or(beside));
    if (!options.ok())
      return PermissionDenied("this needs an admin's credentials: {}", options.status().message());
    RETURN_IF_ERROR(CheckIsForGrpc(*options, "an admin"));
    target.options = *options;
    if (options->server_name.empty() && config.cluster.etcd.empty())
      target.options.server_name = Address::ParseList(options->server)->front().host;
    target.options.proxy.clear();
  }
  target.options.server = address;
  return target;
}

Result<Target> FindTarget(const AdminArguments& arguments) {
  ASSIGN_OR_RETURN(const toml::table document, ParseTomlFile(arguments.job_file));
  if (!document["server"].is_string() && !document["server"].is_array())
    return LocalServer(arguments);
  ASSIGN_OR_RETURN(ClientOptions options, ReadCredentials(arguments.job_file));
  return Target{std::move(options)};
}

}  // namespace

Status CallAsAdmin(const AdminArguments& arguments, const AdminCall& call) {
  ASSIGN_OR_RETURN(const Target target, FindTarget(arguments));
  RETURN_IF_ERROR(CheckIsForGrpc(target.options, "an admin"));
  RETURN_IF_ERROR(CheckSpareDescriptors(kDescriptorsForGrpc));
  internal::GrpcEndpoints endpoints(target.options);
  Status outcome;
  Status doubt;
  for (size_t tries = 0; tries < endpoints.size(); ++tries) {
    const std::shared_ptr<internal::GrpcEndpoints::Endpoint> server = endpoints.current();
    v1::Admin::Stub stub(server->channel);
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::chrono::minutes(10));
    if (!target.options.name.empty()) context.AddMetadata(kNameMetadataKey, target.options.name);
    if (!target.secret.empty()) context.AddMetadata(kAdminMetadataKey, target.secret);
    outcome = internal::FromGrpc(call(stub, context), context);
    if (outcome.code() != StatusCode::kUnavailable) return outcome;
    if (internal::TlsDiagnosis found = internal::DiagnoseTls(server->options); !found.cause.ok())
      doubt = std::move(found.cause);
    endpoints.MoveOnFrom(*server);
  }
  return doubt.ok() ? outcome : doubt;
}

}  // namespace fedpress::cli
