#include "cli/admin_connection.h"

#include "cli/admin_http.h"
#include "cli/output.h"
#include "client/transport/connection_options.h"
#include "client/transport/grpc/channel.h"
#include "client/transport/grpc/tls_diagnosis.h"
#include "client/transport/grpc/verdict.h"
#include "client/transport/http/http_server_link.h"
#include "core/descriptors.h"
#include "core/errors.h"
#include "core/toml_reader.h"
#include "proto/federation.grpc.pb.h"
#include "proto/host.grpc.pb.h"
#include "proto/wire.h"
#include "server/auth/certificates.h"
#include "server/auth/task_tokens.h"
#include "server/config/job_config.h"
#include "server/host/submissions.h"
#include "server/storage/snapshot.h"

namespace fedpress::cli {
namespace {

constexpr std::chrono::minutes kPatience(10);

struct Target {
  ClientOptions options;
  std::string secret;  // Without TLS.
};

// Any job that runs can tell, since the main one may have failed.
Result<std::string> AddressOfRunning(const JobConfig& config) {
  std::optional<LiveStatus> live;
  for (const Path& folder : StateFolders(config)) {
    ASSIGN_OR_RETURN(live, ReadLiveStatus(folder));
    if (live) break;
  }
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
    if (IsUrl(options->server)) return Target{*options};
    target.options = *options;
    if (options->server_name.empty() && config.cluster.etcd.empty())
      target.options.server_name = Address::ParseList(options->server)->front().host;
    target.options.proxy.clear();
  }
  target.options.server = address;
  return target;
}

Result<Target> FindTarget(const AdminArguments& arguments) {
  ASSIGN_OR_RETURN(const bool is_remote, IsCredentialsFile(arguments.job_file));
  if (!is_remote) return LocalServer(arguments);
  ASSIGN_OR_RETURN(ClientOptions options, ReadCredentials(arguments.job_file));
  return Target{std::move(options)};
}

// Every release has these calls, which are about the main job.
std::optional<grpc::Status> CallAdminService(const std::shared_ptr<grpc::Channel>& channel,
                                             grpc::ClientContext& context,
                                             const v1::HostRequest& request,
                                             v1::HostResponse& response) {
  if (!request.job().empty()) return std::nullopt;
  v1::Admin::Stub stub(channel);
  if (request.has_pause() || request.has_resume()) {
    v1::SetPausedRequest asked;
    asked.set_paused(request.has_pause());
    v1::SetPausedResponse answer;
    return stub.SetPaused(&context, asked, &answer);
  }
  if (!request.has_roll_back()) return std::nullopt;
  v1::RollBackRequest asked;
  asked.set_round(request.roll_back().round());
  v1::RollBackResponse answer;
  grpc::Status ended = stub.RollBack(&context, asked, &answer);
  response.set_round(answer.from_round());
  response.set_rollback_number(answer.number());
  return ended;
}

Result<v1::HostResponse> CallOverGrpc(const Target& target, internal::GrpcEndpoints& endpoints,
                                      const v1::HostRequest& request) {
  Status outcome;
  Status doubt;
  for (size_t tries = 0; tries < endpoints.size(); ++tries) {
    const std::shared_ptr<internal::GrpcEndpoints::Endpoint> server = endpoints.current();
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kPatience);
    if (!target.options.name.empty()) context.AddMetadata(kNameMetadataKey, target.options.name);
    if (!target.secret.empty()) context.AddMetadata(kAdminMetadataKey, target.secret);
    v1::HostResponse response;
    std::optional<grpc::Status> ended =
        CallAdminService(server->channel, context, request, response);
    if (!ended) ended = v1::Host::Stub(server->channel).Call(&context, request, &response);
    if (ended->error_code() == grpc::UNIMPLEMENTED)
      return FailedPrecondition("the server at {} is too old for this", server->options.server);
    outcome = internal::FromGrpc(*ended, context);
    if (outcome.ok()) return response;
    if (outcome.code() != StatusCode::kUnavailable) return outcome;
    if (internal::TlsDiagnosis found = internal::DiagnoseTls(server->options); !found.cause.ok())
      doubt = std::move(found.cause);
    endpoints.MoveOnFrom(*server);
  }
  return doubt.ok() ? outcome : doubt;
}

Result<v1::HostResponse> CallOverHttps(internal::HttpEndpoints& endpoints,
                                       const v1::HostRequest& request) {
  const std::stop_token never;
  Status outcome;
  for (size_t tries = 0; tries < endpoints.size(); ++tries) {
    v1::HostResponse response;
    outcome =
        internal::HttpServerLink(endpoints, never).Call("Host/Call", request, response, kPatience);
    if (outcome.ok()) return response;
    if (outcome.code() != StatusCode::kUnavailable) break;
  }
  return outcome;
}

}  // namespace

Result<bool> IsCredentialsFile(const std::string& path) {
  ASSIGN_OR_RETURN(const toml::table document, ParseTomlFile(path));
  return IsCredentials(document);
}

Result<AdminConnection> AdminConnection::Open(const AdminArguments& arguments) {
  ASSIGN_OR_RETURN(Target target, FindTarget(arguments));
  if (IsUrl(target.options.server)) {
    target.options.http = MakeAdminHttpClient(target.options);
    const auto endpoints = std::make_shared<internal::HttpEndpoints>(target.options);
    return AdminConnection([=](const auto& request) { return CallOverHttps(*endpoints, request); },
                           arguments.job);
  }
  RETURN_IF_ERROR(CheckSpareDescriptors(kDescriptorsForGrpc));
  const auto endpoints = std::make_shared<internal::GrpcEndpoints>(target.options);
  return AdminConnection(
      [=](const auto& request) { return CallOverGrpc(target, *endpoints, request); },
      arguments.job);
}

Result<v1::HostResponse> AdminConnection::Call(v1::HostRequest request) {
  if (request.job().empty()) request.set_job(job_);
  ASSIGN_OR_RETURN(v1::HostResponse response, caller_(request));
  for (const std::string& warning : response.warnings()) Warn(warning);
  return response;
}

Status AdminConnection::Fetch(const v1::Parcel& first,
                              const std::function<Status(std::string_view)>& sink) {
  RETURN_IF_ERROR(sink(first.part()));
  v1::HostRequest request;
  request.mutable_read_part()->set_parcel(first.id());
  for (uint64_t offset = first.part().size(); offset < first.bytes();) {
    request.mutable_read_part()->set_offset(offset);
    ASSIGN_OR_RETURN(const v1::HostResponse response, Call(request));
    const std::string& part = response.parcel().part();
    if (part.empty()) return DataLoss("the server has sent less than it announced");
    RETURN_IF_ERROR(sink(part));
    offset += part.size();
  }
  return {};
}

Result<v1::HostResponse> CallAsAdmin(const AdminArguments& arguments, v1::HostRequest request) {
  ASSIGN_OR_RETURN(AdminConnection server, AdminConnection::Open(arguments));
  return server.Call(std::move(request));
}

}  // namespace fedpress::cli
