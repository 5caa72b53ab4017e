#include "server/identity/revocations.h"

#include <algorithm>

#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

constexpr size_t kMaxFileBytes = 100'000'000;

// Takes OpenSSL's "AB:CD:..." too.
Result<std::string> ParseFingerprint(std::string_view text) {
  std::string hex = Lowercase(Trimmed(text));
  std::erase(hex, ':');
  if (hex.size() == 64 && hex.find_first_not_of("0123456789abcdef") == std::string::npos)
    return hex;
  return InvalidArgument("expected a certificate's SHA-256 fingerprint of 64 hex digits, got {}",
                         Quoted(text));
}

}  // namespace

Result<Revocations> Revocations::Read(const Path& path) {
  Revocations revocations;
  const Result<toml::table> document = ParseTomlFile(path, kMaxFileBytes);
  if (document.status().code() == StatusCode::kNotFound) return revocations;
  RETURN_IF_ERROR(document.status());
  TomlReader root(&*document, path.string());
  for (TomlReader* entry : root.Tables("revoked")) {
    const std::optional<std::string> name = entry->Text("name");
    const std::optional<std::string> certificate = entry->Text("certificate");
    const std::time_t until = entry->Integer("issued_until", 0, INT64_MAX).value_or(INT64_MAX);
    if (name.has_value() == certificate.has_value()) {
      entry->Fail("name", "expected either name or certificate");
    } else if (name) {
      revocations.names_[*name] = std::max(revocations.names_[*name], until);
    } else if (auto fingerprint = entry->Check("certificate", ParseFingerprint(*certificate))) {
      revocations.fingerprints_.insert(*std::move(fingerprint));
    }
  }
  RETURN_IF_ERROR(root.Finish());
  return revocations;
}

Status Revocations::Add(const Path& path, const std::vector<std::string>& names,
                        const std::vector<std::string>& fingerprints, std::time_t now) {
  std::string entries;
  for (const std::string& name : names) {
    RETURN_IF_ERROR(CheckClientName(name));
    entries += fmt::format("\n[[revoked]]\nname = {}\nissued_until = {}  # {}\n", TomlString(name),
                           now, UtcText(now));
  }
  for (const std::string& text : fingerprints) {
    ASSIGN_OR_RETURN(const std::string fingerprint, ParseFingerprint(text));
    entries +=
        fmt::format("\n[[revoked]]\ncertificate = \"{}\"  # {}\n", fingerprint, UtcText(now));
  }
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  ASSIGN_OR_RETURN(const File lock, File::OpenOrCreate(path.string() + ".lock"));
  ASSIGN_OR_RETURN(const bool locked, lock.TryLock());
  if (!locked) return Unavailable("another command is changing {}; try again", path.string());
  RETURN_IF_ERROR(Read(path).status());
  ASSIGN_OR_RETURN(const std::string earlier,
                   Exists(path) ? ReadFile(path, kMaxFileBytes) : std::string());
  return WriteFile(path, earlier + entries);
}

bool Revocations::Covers(const std::string& name, const std::string& fingerprint,
                         std::optional<std::time_t> issued) const {
  const auto found = names_.find(name);
  return fingerprints_.contains(fingerprint) ||
         (found != names_.end() && issued.value_or(0) <= found->second);
}

}  // namespace fedpress
