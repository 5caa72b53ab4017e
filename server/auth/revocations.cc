#include "server/auth/revocations.h"

#include <algorithm>
#include <system_error>

#include "core/crypto.h"
#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "core/text_file.h"
#include "core/toml_reader.h"
#include "server/auth/names.h"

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

Result<std::string> ParseInvitationId(std::string_view text) {
  std::string hex = Lowercase(Trimmed(text));
  if (hex.size() == 16 && FromHex(hex)) return hex;
  return InvalidArgument("expected an invitation's id of 16 hex digits, got {}", Quoted(text));
}

// It stays after the first `fedpress revoke`, and so shows that there has been a list.
Path LockFileFor(const Path& list) { return list.string() + ".lock"; }

// Nothing if there is no such file. A link to nothing is a list that is out of reach.
Result<std::optional<std::string>> ReadListText(const Path& path) {
  Result<std::string> text = ReadTextFile(path, "TOML", kMaxFileBytes);
  if (text.ok()) return std::optional(*std::move(text));
  if (text.status().code() != StatusCode::kNotFound) return text.status();
  if (std::error_code ignored; is_symlink(path, ignored))
    return IoError("{} is a link to a file that does not exist", path.string());
  return std::optional<std::string>();
}

// The client that an entry means, or nothing if no client can have that name.
std::optional<std::string> MeantName(TomlReader& entry, const std::string& typed) {
  constexpr size_t kLongestWorthReading = 1000;
  std::string name = typed.size() > kLongestWorthReading ? typed : VisibleName(typed);
  if (const Status valid = CheckClientName(name);
      !valid.ok() && !CheckClientName(Composed(name)).ok()) {
    entry.Warn("name", "this entry revokes nobody: " + valid.message());
    return std::nullopt;
  }
  if (name != typed)
    entry.Warn("name", fmt::format("{} is taken for {}", Quoted(typed), Quoted(name)));
  return name;
}

std::time_t ReadIssuedUntil(TomlReader& entry) {
  constexpr std::time_t kYear2001 = 1'000'000'000;
  const std::time_t until = entry.Integer("issued_until", 0, INT64_MAX).value_or(INT64_MAX);
  if (until < kYear2001) {
    entry.Warn("issued_until",
               fmt::format("it counts seconds since 1970, so this spares what the job has issued "
                           "since {}; delete the line to revoke the name for good",
                           UtcText(until)));
  }
  return until;
}

std::string NameEntry(const std::string& name, std::time_t until) {
  return fmt::format("\n[[revoked]]\nname = {}\nissued_until = {}", TomlString(name), until);
}

std::string CertificateEntry(const std::string& fingerprint) {
  return fmt::format("\n[[revoked]]\ncertificate = \"{}\"", fingerprint);
}

}  // namespace

RevocationReading Revocations::Read(const Path& path) {
  const Result<std::optional<std::string>> text = ReadListText(path);
  if (!text.ok()) return {.status = text.status()};
  if (*text) return Parse(**text, path);
  RevocationReading reading{.is_absent = true};
  if (std::error_code ignored; exists(LockFileFor(path), ignored)) {
    reading.warnings.push_back(fmt::format(
        "{} is missing, though `fedpress revoke` has been run here, so its revocations are lost. "
        "Restore it, or make it an empty file",
        path.string()));
  }
  return reading;
}

RevocationReading Revocations::Parse(const std::string& text, const Path& path) {
  const Result<toml::table> document = ParseToml(text, path.string());
  if (!document.ok()) return {.status = document.status()};
  Revocations list;
  TomlReader root(&*document, path.string());
  for (TomlReader* entry : root.Tables("revoked")) {
    const std::optional<std::string> typed = entry->Text("name");
    const std::optional<std::string> certificate = entry->Text("certificate");
    const std::time_t until = ReadIssuedUntil(*entry);
    const std::optional<std::string> invitation = entry->Text("invitation");
    const bool with_devices = invitation && entry->Boolean("with_devices").value_or(false);
    entry->RefuseUnread("with_devices", "it needs invitation");
    if (int{typed.has_value()} + int{certificate.has_value()} + int{invitation.has_value()} != 1)
      entry->Fail("name", "expected either name or certificate, or else invitation");
    if (const auto id = invitation ? entry->Check("invitation", ParseInvitationId(*invitation))
                                   : std::nullopt) {
      list.fingerprints_.insert(FingerprintOfInvitation(*id));
      if (with_devices) list.fingerprints_.insert(FingerprintOfDevices(*id));
    }
    if (const auto name = typed ? MeantName(*entry, *typed) : std::nullopt)
      list.AddName(*name, until);
    if (!certificate) continue;
    if (auto fingerprint = entry->Check("certificate", ParseFingerprint(*certificate)))
      list.fingerprints_.insert(*std::move(fingerprint));
  }
  return {.list = std::move(list), .status = root.Finish(), .warnings = root.Warnings()};
}

Status Revocations::Add(const Path& path, const Additions& additions, std::time_t now) {
  const std::string comment = fmt::format("  # {}\n", UtcText(now));
  std::string entries;
  for (const std::string& name : additions.names) {
    if (!CheckClientName(Composed(name)).ok()) RETURN_IF_ERROR(CheckClientName(name));
    entries += NameEntry(name, now) + comment;
  }
  for (const std::string& text : additions.fingerprints) {
    ASSIGN_OR_RETURN(const std::string fingerprint, ParseFingerprint(text));
    entries += CertificateEntry(fingerprint) + comment;
  }
  for (const std::string& text : additions.invitations) {
    ASSIGN_OR_RETURN(const std::string id, ParseInvitationId(text));
    entries += fmt::format("\n[[revoked]]\ninvitation = \"{}\"{}{}", id,
                           additions.with_devices ? "\nwith_devices = true" : "", comment);
  }
  RETURN_IF_ERROR(MakeDirectories(path.parent_path()));
  ASSIGN_OR_RETURN(const File lock, File::OpenOrCreate(LockFileFor(path)));
  ASSIGN_OR_RETURN(const bool locked, lock.TryLock());
  if (!locked) return Unavailable("another command is changing {}; try again", path.string());
  ASSIGN_OR_RETURN(const std::optional<std::string> earlier, ReadListText(path));
  if (earlier) RETURN_IF_ERROR(Parse(*earlier, path).status);
  const std::string text = earlier.value_or("") + entries;
  if (text.size() > kMaxFileBytes)
    return FailedPrecondition("{} would pass {}", path.string(), HumanBytes(kMaxFileBytes));
  if (!Parse(text, path).status.ok()) {
    return FailedPrecondition(
        "nothing can be added to `revoked = [...]` in {}; write each entry under [[revoked]]",
        path.string());
  }
  return WriteFile(path, text);
}

std::string Revocations::FingerprintOfInvitation(const std::string& id) {
  return Sha256("invitation " + id);
}

std::string Revocations::FingerprintOfDevices(const std::string& invitation) {
  return Sha256("devices of invitation " + invitation);
}

bool Revocations::CoversName(const std::string& name, std::optional<std::time_t> issued) const {
  if (names_.empty()) return false;
  const auto found = names_.find(Composed(name));
  return found != names_.end() && issued.value_or(0) <= found->second.issued_until;
}

bool Revocations::CoversCertificate(const std::string& fingerprint) const {
  return fingerprints_.contains(fingerprint);
}

std::optional<std::string> Revocations::NearMissFor(const std::string& name) const {
  if (names_.empty() || names_.contains(Composed(name))) return std::nullopt;
  const auto found = by_rough_name_.find(RoughName(name));
  return found != by_rough_name_.end() ? std::optional(found->second) : std::nullopt;
}

void Revocations::AddName(const std::string& spelling, std::time_t issued_until) {
  const std::string composed = Composed(spelling);
  Name& name = names_[composed];
  name.issued_until = std::max(name.issued_until, issued_until);
  name.spellings.insert({spelling, composed, Decomposed(spelling)});
  std::string& example = by_rough_name_[RoughName(spelling)];
  example = std::max(example, composed);  // Whatever the order of entries.
}

void Revocations::Merge(const Revocations& other) {
  for (const auto& [composed, name] : other.names_) {
    for (const std::string& spelling : name.spellings) AddName(spelling, name.issued_until);
  }
  fingerprints_.insert(other.fingerprints_.begin(), other.fingerprints_.end());
}

Revocations Revocations::Without(const Revocations& other) const {
  Revocations rest;
  for (const auto& [composed, name] : names_) {
    if (other.names_.contains(composed)) continue;
    for (const std::string& spelling : name.spellings) rest.AddName(spelling, name.issued_until);
  }
  for (const std::string& fingerprint : fingerprints_) {
    if (!other.CoversCertificate(fingerprint)) rest.fingerprints_.insert(fingerprint);
  }
  return rest;
}

std::string Revocations::ToToml() const {
  std::string text;
  for (const auto& [composed, name] : names_) {
    for (const std::string& spelling : name.spellings)
      text += NameEntry(spelling, name.issued_until) + "\n";
  }
  for (const std::string& fingerprint : fingerprints_) text += CertificateEntry(fingerprint) + "\n";
  return text;
}

}  // namespace fedpress
