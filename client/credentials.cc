#include "client/credentials.h"

#include "core/address.h"
#include "core/errors.h"
#include "core/pem.h"
#include "core/report.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

constexpr int64_t kCredentialsFormat = 1;

}  // namespace

std::string FormatCredentials(const ClientOptions& options) {
  std::string text = fmt::format(
      "# fedpress credentials. Whoever has this file can act as the client, so keep it private.\n"
      "format = {}\nserver = {}\nname = {}\n",
      kCredentialsFormat, TomlString(options.server), TomlString(options.name));
  if (options.insecure) return text + "insecure = true\n";
  return text + fmt::format("\nca = '''\n{}'''\n\ncertificate = '''\n{}'''\n\nkey = '''\n{}'''\n",
                            options.ca, options.certificate, options.key);
}

Status CheckConnectionOptions(const ClientOptions& options) {
  RETURN_IF_ERROR(Within(Address::Parse(options.server).status(), "server"));
  if (options.insecure || !options.name.empty()) {
    RETURN_IF_ERROR(Within(CheckClientName(options.name), "name"));
  }
  if (options.insecure) return {};
  if (options.ca.empty() && options.certificate.empty() && options.key.empty()) {
    return InvalidArgument(
        "expected ca, certificate and key, which `fedpress enroll` makes, or insecure = true");
  }
  if (!ParseCertificate(options.ca)) return InvalidArgument("ca is not a PEM certificate");
  return CheckKeyPair({options.certificate, "certificate"}, {options.key, "key"});
}

Result<ClientOptions> ReadCredentials(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const toml::table document, ParseTomlFile(path));
  if (document.contains("job")) {
    return InvalidArgument("{} is a job file; `fedpress enroll` makes a client's credentials",
                           path.string());
  }
  TomlReader table(&document, path.string());
  const int64_t format = table.Integer("format", 1, INT32_MAX).value_or(kCredentialsFormat);
  if (format != kCredentialsFormat) {
    return FailedPrecondition("{} has format {}, and this SDK knows only format {}", path.string(),
                              format, kCredentialsFormat);
  }
  ClientOptions options{.server = table.Text("server").value_or(""),
                        .ca = table.Text("ca").value_or(""),
                        .certificate = table.Text("certificate").value_or(""),
                        .key = table.Text("key").value_or(""),
                        .insecure = table.Boolean("insecure").value_or(false),
                        .name = table.Text("name").value_or("")};
  RETURN_IF_ERROR(table.Finish());
  RETURN_IF_ERROR(Within(CheckConnectionOptions(options), "{}", path.string()));
  return options;
}

}  // namespace fedpress
