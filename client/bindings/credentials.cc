#include "client/credentials.h"

#include <charconv>

#include <openssl/evp.h>

#include "core/address.h"
#include "core/errors.h"
#include "core/pem.h"
#include "core/report.h"
#include "core/text.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

constexpr int64_t kCredentialsFormat = 1;

// PEM text from `key`, or from the file that `key`_file names.
std::string ReadPem(TomlReader& table, const std::string& key, const Path& folder) {
  const std::optional<std::string> text = table.Text(key);
  const std::optional<std::string> file = table.Text(key + "_file");
  if (text && file) table.Fail(key, fmt::format("give {0} or {0}_file, not both", key));
  if (!file) return text.value_or("");
  return table.Check(key + "_file", ReadFile(folder / *file, kMaxPemBytes)).value_or("");
}

// A percent sign that two hex digits do not follow stands for itself.
std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    uint8_t byte = 0;
    const char* start = text.data();
    const bool is_escape = text.size() >= 3 && text[0] == '%' &&
                           std::from_chars(start + 1, start + 3, byte, 16).ptr == start + 3;
    decoded += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

std::string Base64(const std::string& bytes) {
  std::string text((bytes.size() + 2) / 3 * 4 + 1, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

}  // namespace

Result<Proxy> Proxy::Parse(std::string_view url) {
  constexpr std::string_view kScheme = "http://";
  const Status bad = InvalidArgument("expected http://host:port or http://user:password@host:port");
  if (!url.starts_with(kScheme)) return bad;
  url.remove_prefix(kScheme.size());
  if (url.ends_with('/')) url.remove_suffix(1);
  const size_t at = url.rfind('@');
  const Result<Address> address = Address::Parse(url.substr(at + 1));
  if (!address.ok()) return bad;
  const std::string login = PercentDecoded(at == std::string_view::npos ? "" : url.substr(0, at));
  return Proxy{*address, login.empty() ? "" : "Basic " + Base64(login)};
}

std::string FormatCredentials(const ClientOptions& options, const std::string& key_file) {
  std::string text = fmt::format(
      "# fedpress credentials. Whoever has the key can act as the client, so keep it private.\n"
      "format = {}\nserver = {}\nname = {}\n",
      kCredentialsFormat, TomlString(options.server), TomlString(options.name));
  if (!options.server_name.empty())
    text += fmt::format("server_name = {}\n", TomlString(options.server_name));
  if (options.insecure) return text + "insecure = true\n";
  const auto block = [](std::string_view key, std::string_view pem) {
    return fmt::format("\n{} = '''\n{}'''\n", key, pem);
  };
  if (options.key.empty()) text += fmt::format("key_file = {}\n", TomlString(key_file));
  text += block("ca", options.ca) + block("certificate", options.certificate);
  if (!options.peer_ca.empty()) text += block("peer_ca", options.peer_ca);
  return options.key.empty() ? text : text + block("key", options.key);
}

Status CheckConnectionOptions(const ClientOptions& options) {
  RETURN_IF_ERROR(Within(Address::ParseList(options.server).status(), "server"));
  if (options.insecure || !options.name.empty()) {
    RETURN_IF_ERROR(Within(CheckClientName(options.name), "name"));
  }
  if (!options.server_name.empty())
    RETURN_IF_ERROR(Within(CheckHost(options.server_name), "server_name"));
  if (!options.proxy.empty())
    RETURN_IF_ERROR(Within(Proxy::Parse(options.proxy).status(), "proxy"));
  if (!(options.min_noise_multiplier >= 0))
    return InvalidArgument("min_noise_multiplier: expected a number from 0, got {}",
                           options.min_noise_multiplier);
  if (options.insecure) return {};
  if (options.ca.empty() && options.certificate.empty() && options.key.empty()) {
    return InvalidArgument(
        "expected ca, certificate and key, which `fedpress enroll` makes, or insecure = true");
  }
  RETURN_IF_ERROR(CheckCertificate({options.ca, "ca"}));
  if (!options.peer_ca.empty()) RETURN_IF_ERROR(CheckCertificate({options.peer_ca, "peer_ca"}));
  return CheckKeyPair({options.certificate, "certificate"}, {options.key, "key"});
}

Result<ClientOptions> abi2::ReadCredentials(const std::filesystem::path& path) {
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
  ClientOptions options{
      .server = Joined(table.TextList("server").value_or(std::vector<std::string>())),
      .ca = ReadPem(table, "ca", path.parent_path()),
      .certificate = ReadPem(table, "certificate", path.parent_path()),
      .key = ReadPem(table, "key", path.parent_path()),
      .insecure = table.Boolean("insecure").value_or(false),
      .name = table.Text("name").value_or(""),
      .server_name = table.Text("server_name").value_or(""),
      .proxy = table.Text("proxy").value_or(""),
      .require_secure_aggregation = table.Boolean("require_secure_aggregation").value_or(false),
      .min_cohort = static_cast<uint32_t>(table.Integer("min_cohort", 0, UINT32_MAX).value_or(0)),
      .min_noise_multiplier = table.Number("min_noise_multiplier", "[0, inf)").value_or(0),
      .peer_ca = ReadPem(table, "peer_ca", path.parent_path()),
      .max_rounds = table.Integer("max_rounds", 0, UINT32_MAX)};
  RETURN_IF_ERROR(table.Finish());
  RETURN_IF_ERROR(Within(CheckConnectionOptions(options), "{}", path.string()));
  return options;
}

}  // namespace fedpress
