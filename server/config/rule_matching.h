#ifndef FEDPRESS_SERVER_CONFIG_RULE_MATCHING_H_
#define FEDPRESS_SERVER_CONFIG_RULE_MATCHING_H_

#include <span>
#include <string_view>
#include <vector>

#include "server/config/job_config.h"

namespace fedpress {

// Which [[layer]] rule each tensor takes.
struct RuleMatches {
  // `names` are in ascending order. A glob is tried only on names that have its literal parts, so
  // thousands of rules for thousands of tensors are quick.
  static RuleMatches Of(std::span<const LayerRule> rules, std::span<const std::string_view> names);

  std::vector<const LayerRule*> first_rule;  // For each name; null if none matches it.
  std::vector<bool> matches_a_name;          // For each rule, even if earlier ones take them all.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_RULE_MATCHING_H_
