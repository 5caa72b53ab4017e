#include "cli/identity_files.h"

#include <algorithm>
#include <array>
#include <string>
#include <system_error>

#include "core/errors.h"

namespace fedpress::cli {

Status WriteServersIdentity(const Identity& identity, const Path& certificate_file,
                            const Path& key_file, const JobConfig& config) {
  const auto draft_of = [&](const Path& path, const std::string& pem,
                            Access access) -> Result<DraftFile> {
    ASSIGN_OR_RETURN(DraftFile draft, DraftFile::Create(path, access));
    RETURN_IF_ERROR(draft.file().WriteAt(0, AsBytes(pem)));
    RETURN_IF_ERROR(draft.file().Sync());
    MatchOwner(draft.file().path(), config.state_dir);
    return draft;
  };
  ASSIGN_OR_RETURN(DraftFile new_key, draft_of(key_file, identity.key, Access::kOwnerOnly));
  ASSIGN_OR_RETURN(DraftFile new_certificate,
                   draft_of(certificate_file, identity.certificate, Access::kShared));
  RETURN_IF_ERROR(new_key.Rename());
  RETURN_IF_ERROR(new_certificate.Rename());
  RETURN_IF_ERROR(SyncDirectory("." / key_file.parent_path()));
  return SyncDirectory("." / certificate_file.parent_path());
}

Status WriteEnrolmentAuthority(const JobConfig& config) {
  const TlsConfig& tls = config.tls;
  const EnrolmentFiles& files = tls.enrolment.value();
  if (!Exists(tls.ca_key)) {
    return NotFound(
        "{} is not here. Run `fedpress renew --enrolment` where it is kept, and copy {} and {} "
        "from "
        "there",
        tls.ca_key.string(), files.certificate.string(), files.key.string());
  }
  const auto is_one_of_tls = [&](const Path& file) {
    return std::ranges::any_of(std::array{tls.ca.value(), tls.ca_key, tls.certificate, tls.key},
                               [&](const Path& other) {
                                 std::error_code absent;
                                 return equivalent(file, other, absent);
                               });
  };
  if (is_one_of_tls(files.certificate) || is_one_of_tls(files.key) ||
      files.certificate == files.key)
    return InvalidArgument("{}: the enrolment authority needs two files of its own", files.where);
  ASSIGN_OR_RETURN(const Identity root, Identity::Read(tls.ca.value(), tls.ca_key));
  ASSIGN_OR_RETURN(const Identity authority, MakeEnrolmentAuthority(root));
  return WriteServersIdentity(authority, files.certificate, files.key, config);
}

}  // namespace fedpress::cli
