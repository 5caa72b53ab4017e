// fedpress init

#include <algorithm>
#include <filesystem>

#include "cli/commands.h"
#include "cli/new_files.h"
#include "client/bindings/credentials.h"
#include "core/address.h"
#include "core/errors.h"
#include "core/model_file.h"
#include "core/text.h"
#include "core/toml_reader.h"
#include "server/auth/certificates.h"

namespace fedpress::cli {
namespace {

constexpr uint16_t kDefaultPort = 7878;

constexpr std::string_view kJobFile =
    R"toml(# A fedpress job. Paths are relative to this file. Only job.model is required.

[server]
listen = "{listen}"
{address}# https = "0.0.0.0:8443"        # a second door, for devices behind proxies; then `enroll --https`
monitor = "127.0.0.1:7879"      # HTTP: dashboard, /metrics, probes; "" turns it off
state_dir = "state"             # checkpoints and history; a restart resumes from here
insecure = false                # true: no TLS, and clients name themselves
keep_checkpoints = 20           # the newest models that stay on disk; 0 keeps all

[tls]
admins = ["admin"]              # who may pause and roll back; tls/admin.toml is that credential,
                                # and has the server's address, so change the port there too

[job]
model = {model}
rounds = 20
clients_per_round = 10          # a round closes when it has this many updates,
# min_clients = 8               # or this many at its timeout; default: clients_per_round
round_timeout = "10m"

[job.config]                    # handed to every task, with TOML's types
learning_rate = 0.05

[aggregation]
strategy = "fedavg"             # or fedprox, fedavgm, fedadam, fedyogi, fedadagrad, fedbuff,
                                # median, trimmed_mean, external

# [evaluation]
# every = 5                     # rounds; the final model is evaluated in any case
# clients = 10                  # on clients that take evaluate tasks,
# command = ["python3", "evaluate.py"]   # or here: it is given the model, and prints JSON metrics

[compression]
# Each client gets the first codec that it has. These are the defaults, at 8 to 9 bits a value:
# download = ["quant:block=auto", "none"]
# upload = ["quant:zero=exact", "none"]
min_elements = 1024             # smaller tensors travel lossless, except under a budget

# Where traffic matters, use this line in place of `upload`. It is for each value of the model, in
# uploads and in the patches that returning clients get. `fedpress codecs UPDATE` recommends a figure.
# budget_bits = 0.25

# [privacy]                     # these stay as they are once the job has started
# secure_aggregation = true     # the server sees only the sum of a round's updates
# clip_norm = 1.0               # with the next line, differential privacy for each client
# epsilon = 8.0                 # or noise_multiplier; the job stops before it would pass this
# noise = "central"             # or "dp-ftrl", "distributed", "client"; see `fedpress privacy`

# The first rule whose glob matches a tensor's name applies to it.
#
# [[layer]]
# match = "head.*"
# upload = ["none"]
#
# [[layer]]
# match = "backbone.*"
# role = "frozen"               # fetched once and never uploaded
)toml";

// Relative for a model inside the job's folder, so that the folder can be moved as a whole.
std::string ModelPathFor(const Path& directory, const Path& model) {
  const Path full = weakly_canonical(absolute(model).parent_path()) / model.filename();
  const Path relative = full.lexically_relative(weakly_canonical(absolute(directory)));
  return TomlString(*relative.begin() == ".." ? full : relative);
}

std::string JobFileText(const InitArguments& arguments) {
  std::vector<std::string> paths;
  paths.reserve(arguments.model.size());
  for (const std::string& path : arguments.model)
    paths.push_back(ModelPathFor(arguments.directory, path));
  const std::vector<std::string>& hosts = arguments.hosts;
  const bool has_ipv6 = std::ranges::any_of(
      hosts, [](const std::string& host) { return host.find(':') != std::string::npos; });
  Address listen{"127.0.0.1", kDefaultPort};
  std::string address_line;
  if (!hosts.empty()) {
    listen.host = has_ipv6 ? "::" : "0.0.0.0";
    address_line = fmt::format("address = \"{}\"  # what `enroll` tells clients to dial\n",
                               Address{hosts[0], kDefaultPort}.ToString());
  }
  return fmt::format(kJobFile, fmt::arg("listen", listen.ToString()),
                     fmt::arg("address", address_line),
                     fmt::arg("model", paths.size() == 1 ? paths[0] : "[" + Joined(paths) + "]"));
}

Result<std::string> AdminCredentials(const Identity& authority, const std::string& host) {
  ASSIGN_OR_RETURN(const Identity admin,
                   IssueClientIdentity(authority, {.name = "admin", .admin = true}));
  const ClientOptions options{.server = Address{host, kDefaultPort}.ToString(),
                              .ca = authority.certificate,
                              .certificate = admin.certificate,
                              .key = admin.key,
                              .name = "admin"};
  return FormatCredentials(options);
}

}  // namespace

Status Run(const InitArguments& arguments) {
  if (arguments.directory.empty()) return InvalidArgument("expected a folder, got an empty name");
  const Path directory = arguments.directory;
  const Path job_file = directory / "job.toml";
  const Path tls = directory / "tls";
  for (const Path& path : {job_file, tls}) {
    if (Exists(path)) return FailedPrecondition("{} exists; init replaces nothing", path.string());
  }
  RETURN_IF_ERROR(
      MapModel(std::vector<Path>(arguments.model.begin(), arguments.model.end())).status());

  std::vector<std::string> hosts = arguments.hosts;
  hosts.insert(hosts.end(), {"localhost", "127.0.0.1", "::1"});
  ASSIGN_OR_RETURN(const Identity authority, MakeAuthority());
  ASSIGN_OR_RETURN(const Identity server, Within(IssueServerIdentity(authority, hosts), "--host"));
  ASSIGN_OR_RETURN(const std::string admin, AdminCredentials(authority, hosts[0]));
  NewFiles written;
  RETURN_IF_ERROR(written.MakeFolder(tls));
  RETURN_IF_ERROR(written.Write(tls / "ca.key", authority.key, Access::kOwnerOnly));
  RETURN_IF_ERROR(written.Write(tls / "ca.crt", authority.certificate));
  RETURN_IF_ERROR(written.Write(tls / "server.key", server.key, Access::kOwnerOnly));
  RETURN_IF_ERROR(written.Write(tls / "server.crt", server.certificate));
  RETURN_IF_ERROR(written.Write(tls / "admin.toml", admin, Access::kOwnerOnly));
  RETURN_IF_ERROR(written.Write(job_file, JobFileText(arguments)));

  fmt::print(
      "Wrote {0}, and certificates in {1}. Edit the job, then:\n"
      "  fedpress enroll {0} NAME -o NAME.toml    (once for each client)\n"
      "  fedpress serve {0}\n",
      job_file.string(), tls.string());
  return written.Keep();
}

}  // namespace fedpress::cli
