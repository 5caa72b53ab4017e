// Strict reading of the TOML files that people edit: job files and credentials.

#ifndef FEDPRESS_CORE_TOML_READER_H_
#define FEDPRESS_CORE_TOML_READER_H_

#include <chrono>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/toml_parser.h"

namespace fedpress {

// `text` as a TOML string, quotes included.
std::string TomlString(const std::string& text);

// Reads one table. A getter gives nothing for a key that is absent or wrong, and remembers the
// mistake; Finish() reports it. So a parser reads as a plain list of its keys, and that list is
// also what a misspelt key is compared with.
class TomlReader {
 public:
  // `table` must outlive the reader, and may be null for a table that is absent.
  TomlReader(const toml::table* table, std::string file, std::string name = "")
      : table_(table), file_(std::move(file)), name_(std::move(name)) {}

  std::optional<bool> Boolean(const std::string& key);
  std::optional<int64_t> Integer(const std::string& key, int64_t min, int64_t max);  // 20.0 too.
  // In mathematics' notation, such as "[0, 1)" or "(0, inf)".
  std::optional<double> Number(const std::string& key, std::string_view interval);
  std::optional<std::string> Choice(const std::string& key, const std::vector<std::string>& words);
  std::optional<std::string> Text(const std::string& key);
  // Takes one string too.
  std::optional<std::vector<std::string>> TextList(const std::string& key,
                                                   bool may_be_empty = false);
  std::optional<std::chrono::milliseconds> Duration(const std::string& key);
  std::optional<std::map<std::string, std::string>> TextTable(const std::string& key);

  TomlReader& Table(const std::string& key);                // [key]
  std::vector<TomlReader*> Tables(const std::string& key);  // [[key]]
  const toml::table* FreeTable(const std::string& key);     // [key], with any contents

  // For example "job.toml:12: job.rounds".
  std::string Where(const std::string& key) const;

  bool Has(const std::string& key) const { return table_ != nullptr && table_->contains(key); }

  // Records a mistake if the key is there, though no getter has asked for it.
  void RefuseUnread(const std::string& key, std::string_view why);

  // The full names of all that getters have asked for, here and in the tables below.
  std::vector<std::string> KnownKeys() const;

  // Records a mistake that the caller found in a key's value.
  void Fail(const std::string& key, std::string_view why);

  // Records what is allowed, but probably not what was meant.
  void Warn(const std::string& key, std::string_view why);

  // Those of this table and the tables below it, each with its place.
  std::vector<std::string> Warnings() const;

  // `text`, which is the value of `key`, joined to `folder`. Warns of what only a shell or another
  // system would understand.
  Path PathFrom(const std::string& key, const std::string& text, const Path& folder);

  // The value, or nothing after recording the failure against `key`.
  template <typename T>
  std::optional<T> Check(const std::string& key, Result<T> result) {
    if (result.ok()) return *std::move(result);
    Fail(key, result.status().message());
    return std::nullopt;
  }

  // The first mistake in this table or those below it. A key that nobody asked for comes first,
  // since a misspelling is the likely cause of the rest.
  Status Finish() const;

 private:
  const toml::node* Find(const std::string& key);
  std::nullopt_t Mismatch(const std::string& key, std::string_view expected);
  std::string FullName(const std::string& key) const;
  Status FindUnknownKey(const TomlReader& root) const;
  Status FirstFailure() const;
  const TomlReader* HomeOf(const std::string& key) const;

  const toml::table* table_;
  std::string file_;
  std::string name_;
  std::vector<std::string> known_keys_;  // In the order of asking.
  std::set<std::string> known_key_set_;
  std::list<TomlReader> children_;
  Status failure_;
  std::vector<std::string> warnings_;
};

}  // namespace fedpress

#endif  // FEDPRESS_CORE_TOML_READER_H_
