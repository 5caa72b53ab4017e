#ifndef FEDPRESS_SERVER_CONFIG_ELIGIBILITY_H_
#define FEDPRESS_SERVER_CONFIG_ELIGIBILITY_H_

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/config/requirements.h"

namespace fedpress {

// Who may take part in a job, of all the clients that the server lets in.
class Eligibility {
 public:
  using Attributes = std::map<std::string, std::string>;

  static Eligibility Read(TomlReader& selection);

  // By what the client has proved. It applies to every call, and fails with kPermissionDenied.
  Status CheckMember(const std::string& name, const Attributes& verified) const;

  // By what it says at check-in, where a verified value takes the place of its own. Fails with
  // kFailedPrecondition.
  Status CheckStated(Attributes stated, const Attributes& verified) const;

 private:
  bool IsListed(const std::string& name) const;

  std::optional<std::set<std::string>> names_;  // Composed. Without a list, all may join.
  std::vector<std::string> globs_;              // Those of them that are patterns.
  Requirements stated_;
  Requirements verified_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_ELIGIBILITY_H_
