#include "client/bindings/credentials.h"

#include "client/transport/connection_options.h"
#include "core/certificate.h"
#include "core/errors.h"
#include "core/text.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

constexpr int64_t kCredentialsFormat = 1;
constexpr size_t kMaxCredentialsBytes = 1'000'000;

// Null for credentials that are in no file, and so can name none.
using SiblingReader = std::function<Result<std::string>(const std::string& name)>;

// PEM text from `key`, or from the file that `key`_file names.
std::string ReadPem(TomlReader& table, const std::string& key, const SiblingReader& read) {
  const std::optional<std::string> text = table.Text(key);
  const std::optional<std::string> file = table.Text(key + "_file");
  if (text && file) table.Fail(key, fmt::format("give {0} or {0}_file, not both", key));
  if (!file) return text.value_or("");
  if (read) return table.Check(key + "_file", read(*file)).value_or("");
  table.Fail(key + "_file",
             fmt::format("credentials that are given as text must hold {} itself", key));
  return "";
}

// Stands in for the app's callback, which a file cannot hold.
Result<std::string> AskForIdToken() {
  return InvalidArgument("these credentials are for the app's sign-in, so set the option id_token");
}

Result<ClientOptions> OptionsIn(const toml::table& document, const std::string& origin,
                                const SiblingReader& read) {
  if (document["job"].is_table()) {
    return InvalidArgument("{} is a job file; `fedpress enroll` makes a client's credentials",
                           origin);
  }
  TomlReader table(&document, origin);
  const int64_t format = table.Integer("format", 1, INT32_MAX).value_or(kCredentialsFormat);
  if (format != kCredentialsFormat) {
    return FailedPrecondition("{} has format {}, and this SDK knows only format {}", origin, format,
                              kCredentialsFormat);
  }
  ClientOptions options{
      .server = Joined(table.TextList("server").value_or(std::vector<std::string>())),
      .ca = ReadPem(table, "ca", read),
      .certificate = ReadPem(table, "certificate", read),
      .key = ReadPem(table, "key", read),
      .insecure = table.Boolean("insecure").value_or(false),
      .name = table.Text("name").value_or(""),
      .server_name = table.Text("server_name").value_or(""),
      .proxy = table.Text("proxy").value_or(""),
      .require_secure_aggregation = table.Boolean("require_secure_aggregation").value_or(false),
      .min_cohort = static_cast<uint32_t>(table.Integer("min_cohort", 0, UINT32_MAX).value_or(0)),
      .min_noise_multiplier = table.Number("min_noise_multiplier", "[0, inf)").value_or(0),
      .peer_ca = ReadPem(table, "peer_ca", read),
      .max_rounds = table.Integer("max_rounds", 0, UINT32_MAX),
      .job = std::string(Trimmed(table.Text("job").value_or(""))),
      .invitation = std::string(Trimmed(table.Text("invitation").value_or(""))),
      .min_distributed_noise = table.Number("min_distributed_noise", "[0, inf)").value_or(0),
      .require_summed_reports = table.Boolean("require_summed_reports").value_or(false)};
  if (table.Boolean("sign_in").value_or(false)) options.id_token = AskForIdToken;
  if (!options.certificate.empty() && (!options.invitation.empty() || options.id_token))
    table.Fail("certificate", "a client either has a certificate or enrols, not both");
  RETURN_IF_ERROR(table.Finish());
  RETURN_IF_ERROR(Within(CheckConnectionOptions(options, /*may_lack_key=*/true), "{}", origin));
  return options;
}

std::string Fields(const ClientOptions& options, const std::string& key_file) {
  const auto line = [](std::string_view key, const std::string& text) {
    return text.empty() ? "" : fmt::format("{} = {}\n", key, TomlString(text));
  };
  const auto block = [](std::string_view key, std::string_view pem) {
    return pem.empty() ? "" : fmt::format("\n{} = '''\n{}'''\n", key, pem);
  };
  return fmt::format("format = {}\n", kCredentialsFormat) + line("server", options.server) +
         line("name", options.name) + line("server_name", options.server_name) +
         line("job", options.job) + (options.insecure ? "insecure = true\n" : "") +
         (options.id_token ? "sign_in = true\n" : "") + line("key_file", key_file) +
         line("invitation", options.invitation) + block("ca", options.ca) +
         block("certificate", options.certificate) + block("peer_ca", options.peer_ca) +
         block("key", options.key);
}

}  // namespace

std::string FormatCredentials(const ClientOptions& options, const std::string& key_file) {
  return "# fedpress credentials. Whoever has the key can act as the client, so keep it "
         "private.\n" +
         Fields(options, key_file);
}

std::string FormatInvitation(ClientOptions options, const std::string& terms) {
  if (options.invitation.empty()) options.id_token = AskForIdToken;
  return fmt::format("# fedpress credentials with which devices enrol.\n# {}\n{}", terms,
                     Fields(options, ""));
}

Result<ClientOptions> abi2::ReadCredentials(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const toml::table document, ParseTomlFile(path, kMaxCredentialsBytes));
  return OptionsIn(document, ToUtf8(path), [&](const std::string& name) {
    return ReadFile(path.parent_path() / PathFromUtf8(name), kMaxPemBytes);
  });
}

Result<ClientOptions> ParseCredentials(std::string_view text) {
  const std::string origin = "credentials";
  if (text.size() > kMaxCredentialsBytes)
    return InvalidArgument("credentials may have {} bytes, got {}", kMaxCredentialsBytes,
                           text.size());
  ASSIGN_OR_RETURN(const toml::table document, ParseToml(text, origin));
  return OptionsIn(document, origin, nullptr);
}

}  // namespace fedpress
