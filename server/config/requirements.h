#ifndef FEDPRESS_SERVER_CONFIG_REQUIREMENTS_H_
#define FEDPRESS_SERVER_CONFIG_REQUIREMENTS_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "fedpress/status.h"

namespace fedpress {

class TomlReader;

// What a job asks of the attributes of its clients.
class Requirements {
 public:
  // Reads the table under `key`. Each value is a condition, or a list of which one must hold.
  static Requirements Read(TomlReader& table, const std::string& key);

  // Fails with kFailedPrecondition, naming the attribute. `has` is the message's verb for how the
  // client comes by its values, such as "states".
  Status Check(const std::map<std::string, std::string>& attributes, std::string_view has) const;

 private:
  std::map<std::string, std::vector<std::string>> conditions_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_REQUIREMENTS_H_
