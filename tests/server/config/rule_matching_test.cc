#include "server/config/rule_matching.h"

#include <fnmatch.h>

#include <random>
#include <set>

#include "tests/support/support.h"

namespace fedpress {
namespace {

TEST(RuleMatching, AgreesWithTryingEveryGlobOnEveryName) {
  std::mt19937 random(1);
  const auto draw = [&](const std::vector<std::string>& pieces) {
    std::string text;
    for (size_t left = 1 + random() % 4; left > 0; --left) text += pieces[random() % pieces.size()];
    return text;
  };
  const std::vector<std::string> plain = {"abc", "bcd", "a", "b", ".", "[", "]", "*", "\\"};
  std::vector<std::string> globbing = {"*",    "*",   "?",   "[ab]",       "[!a]",
                                       "[]a]", "\\*", "\\[", "[[:alpha:]]"};
  globbing.insert(globbing.end(), plain.begin(), plain.end());

  size_t matched = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::set<std::string> names;
    while (names.size() < 100) names.insert(draw(plain));
    std::vector<LayerRule> rules(10);
    for (LayerRule& rule : rules) rule.match = draw(globbing);
    const std::vector<std::string_view> views(names.begin(), names.end());

    RuleMatches expected{std::vector<const LayerRule*>(names.size()),
                         std::vector<bool>(rules.size())};
    for (size_t rule = rules.size(); rule-- > 0;) {
      const std::string& glob = rules[rule].match;
      for (size_t name = 0; name < views.size(); ++name) {
        if (glob != views[name] &&
            ::fnmatch(glob.c_str(), std::string(views[name]).c_str(), 0) != 0)
          continue;
        expected.first_rule[name] = &rules[rule];
        expected.matches_a_name[rule] = true;
        ++matched;
      }
    }
    const RuleMatches found = RuleMatches::Of(rules, views);
    ASSERT_EQ(found.first_rule, expected.first_rule) << trial;
    ASSERT_EQ(found.matches_a_name, expected.matches_a_name) << trial;
  }
  EXPECT_GT(matched, 2000);
}

}  // namespace
}  // namespace fedpress
