#include "server/config/eligibility.h"

#include <fnmatch.h>

#include <algorithm>

#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "core/toml_reader.h"
#include "server/auth/names.h"

namespace fedpress {

Eligibility Eligibility::Read(TomlReader& selection) {
  Eligibility eligibility;
  eligibility.stated_ = Requirements::Read(selection, "require");
  eligibility.verified_ = Requirements::Read(selection, "require_verified");
  const auto listed = selection.TextList("clients", /*may_be_empty=*/true);
  if (!listed) return eligibility;
  std::set<std::string>& names = eligibility.names_.emplace();
  for (const std::string& name : *listed) {
    if (const Status plain = CheckClientName(name); !plain.ok()) {
      selection.Warn("clients", "no client can have this name: " + plain.message());
    } else if (listed->size() == 1 && name.find(',') != std::string::npos) {
      selection.Warn("clients", Quoted(name) + R"( is one name; write several as ["a", "b"])");
    }
    names.insert(Composed(name));
    if (name.find_first_of("*?[") != std::string::npos)
      eligibility.globs_.push_back(Composed(name));
  }
  return eligibility;
}

bool Eligibility::IsListed(const std::string& name) const {
  if (!names_) return true;
  const std::string composed = Composed(name);
  return names_->contains(composed) || std::ranges::any_of(globs_, [&](const std::string& glob) {
           return ::fnmatch(glob.c_str(), composed.c_str(), 0) == 0;
         });
}

Status Eligibility::CheckMember(const std::string& name, const Attributes& verified) const {
  if (!IsListed(name))
    return PermissionDenied("the job's selection.clients does not list {}", Quoted(name));
  const Status granted = verified_.Check(verified, "has been granted");
  return granted.ok() ? granted : PermissionDenied("{}", granted.message());
}

Status Eligibility::CheckStated(Attributes stated, const Attributes& verified) const {
  for (const auto& [name, value] : verified) stated[name] = value;
  return stated_.Check(stated, "states");
}

}  // namespace fedpress
