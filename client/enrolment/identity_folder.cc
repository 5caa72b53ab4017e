#include "client/enrolment/identity_folder.h"

#include "core/certificate.h"
#include "core/errors.h"
#include "core/toml_reader.h"

namespace fedpress::internal {
namespace {

using std::chrono::seconds;

constexpr const char* kKeyFile = "key.pem";
constexpr const char* kCertificateFile = "certificate.toml";

}  // namespace

IdentityFolder::IdentityFolder(const Path& state_dir)
    : path_(state_dir.empty() ? Path() : Absolute(state_dir) / "identity") {}

Result<std::string> IdentityFolder::LoadOrMakeKey() const {
  const Path file = path_ / kKeyFile;
  if (!enabled() || !Exists(file)) {
    std::string key = MakeKey();
    RETURN_IF_ERROR(Write(kKeyFile, key));
    if (enabled()) Discard(path_ / kCertificateFile);
    return key;
  }
  ASSIGN_OR_RETURN(std::string key, ReadFile(file, kMaxPemBytes));
  if (PublicKeyOf(key)) return key;
  return DataLoss("{} is no key: {}. Restore it, or delete it to enrol as a new device",
                  ToUtf8(file), WhyNotPem(key, "PRIVATE KEY"));
}

Result<std::optional<HeldCertificate>> IdentityFolder::LoadCertificate() const {
  const Path file = path_ / kCertificateFile;
  if (!enabled() || !Exists(file)) return std::optional<HeldCertificate>();
  ASSIGN_OR_RETURN(const toml::table document, ParseTomlFile(file));
  TomlReader table(&document, ToUtf8(file));
  const auto seconds_of = [&](const char* key) {
    return seconds(table.Integer(key, 0, UINT32_MAX).value_or(0));  // A mistake makes it due.
  };
  HeldCertificate held{table.Text("certificate").value_or(""),
                       HeldCertificate::Clock::time_point(seconds_of("obtained_at")),
                       seconds_of("lifetime")};
  RETURN_IF_ERROR(CheckCertificate({held.chain, ToUtf8(file)}));
  return std::optional(std::move(held));
}

Status IdentityFolder::Save(const HeldCertificate& certificate) const {
  const auto obtained_at = std::chrono::floor<seconds>(certificate.obtained_at.time_since_epoch());
  return Write(kCertificateFile,
               fmt::format("obtained_at = {}\nlifetime = {}\ncertificate = '''\n{}'''\n",
                           obtained_at.count(), certificate.lifetime.count(), certificate.chain));
}

Status IdentityFolder::Write(const char* name, const std::string& text) const {
  if (!enabled()) return {};
  RETURN_IF_ERROR(MakeDirectories(path_));
  return WriteFile(path_ / name, text, Access::kOwnerOnly);
}

}  // namespace fedpress::internal
