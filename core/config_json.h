#ifndef FEDPRESS_CORE_CONFIG_JSON_H_
#define FEDPRESS_CORE_CONFIG_JSON_H_

#include <string>

#include "fedpress/config.h"

namespace fedpress {

// A number that is not finite becomes null.
std::string ToJson(const Config& config);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_CONFIG_JSON_H_
