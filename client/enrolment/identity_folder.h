#ifndef FEDPRESS_CLIENT_ENROLMENT_IDENTITY_FOLDER_H_
#define FEDPRESS_CLIENT_ENROLMENT_IDENTITY_FOLDER_H_

#include <chrono>
#include <optional>
#include <string>

#include "core/file.h"

namespace fedpress::internal {

// A certificate from the server. Its times are by this device's clock, which may be wrong.
struct HeldCertificate {
  using Clock = std::chrono::system_clock;

  std::string chain;
  Clock::time_point obtained_at;
  std::chrono::seconds lifetime{0};
};

// An enrolled client's key and certificate, in its state folder. Without one, it keeps nothing.
class IdentityFolder {
 public:
  explicit IdentityFolder(const Path& state_dir);

  bool enabled() const { return !path_.empty(); }

  // A new key is on disk before it is used, so that a lost answer costs no use of an invitation.
  // The key is the device's name, and so one that cannot be read is never replaced.
  Result<std::string> LoadOrMakeKey() const;

  // Nothing if there is none. Fails with kInvalidArgument if it is damaged.
  Result<std::optional<HeldCertificate>> LoadCertificate() const;
  Status Save(const HeldCertificate& certificate) const;

 private:
  Status Write(const char* name, const std::string& text) const;

  Path path_;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_ENROLMENT_IDENTITY_FOLDER_H_
