#include "server/config/submitted_config.h"

#include <utility>

#include "core/errors.h"
#include "core/text.h"
#include "core/toml_reader.h"

namespace fedpress {
namespace {

toml::table& TableIn(toml::table& document, const char* name) {
  if (!document[name].is_table()) document.insert_or_assign(name, toml::table());
  return *document[name].as_table();
}

// Loading a plug-in runs its code, so this comes before the file is parsed as a job.
Status CheckPlugins(const toml::table& document, const std::string& origin,
                    const HostConfig& host) {
  TomlReader table(document["compression"].as_table(), origin, "compression");
  for (const std::string& text : table.TextList("plugins").value_or(std::vector<std::string>())) {
    RETURN_IF_ERROR(
        Within(host.submissions.CheckPlugin(table.PathFrom("plugins", text, host.folder)), "{}",
               table.Where("plugins")));
  }
  return {};
}

// Returns the names of the file's own tables that are passed over.
std::vector<std::string> PutOnHost(const SubmittedFile& file, const HostConfig& host,
                                   toml::table& document) {
  toml::table own = TakeHostTables(document);
  toml::table tables = *ParseToml(host.tables, "the server's job file");
  toml::table& server = TableIn(tables, "server");
  server.insert_or_assign("state_dir", Absolute(file.state_dir).string());
  if (toml::node* kept = own["server"]["keep_checkpoints"].node()) {
    server.insert_or_assign("keep_checkpoints", std::move(*kept));
    own["server"].as_table()->erase("keep_checkpoints");
  }
  TableIn(tables, "tls").erase("relays");  // Not every job can have them.
  for (auto& [name, table] : tables) document.insert(name, std::move(table));

  toml::array model;
  for (const Path& path : file.model) model.push_back(Absolute(path).string());
  TableIn(document, "job").insert_or_assign("model", std::move(model));
  TableIn(document, "job").insert_or_assign("name", file.name);

  std::vector<std::string> passed_over;
  for (const auto& [name, table] : own) {
    if (!table.as_table()->empty()) passed_over.push_back(fmt::format("[{}]", name.str()));
  }
  return passed_over;
}

}  // namespace

Result<JobConfig> ParseSubmitted(const SubmittedFile& file, const HostConfig& host) {
  ASSIGN_OR_RETURN(toml::table document, ParseToml(file.text, file.origin));
  RETURN_IF_ERROR(CheckPlugins(document, file.origin, host));
  const std::vector<std::string> passed_over = PutOnHost(file, host, document);
  ASSIGN_OR_RETURN(JobConfig config, ParseJob(std::move(document), file.origin, host.folder, {}));
  config.publish.is_main_job = false;
  for (const auto& [key, command] : config.Commands()) {
    RETURN_IF_ERROR(
        Within(host.submissions.CheckCommand(command.words), "{}", config.where.at(key)));
  }

  if (!passed_over.empty()) {
    config.warnings.push_back(fmt::format("{}: the server has its own {}, and passes over these",
                                          file.origin, Joined(passed_over)));
  }
  const std::optional<std::string> why_not = WhyNotSplit(config);
  if (!why_not) {
    config.tls.relays = host.tls.relays;
  } else if (!host.tls.relays.empty()) {
    config.warnings.push_back("only the root serves this job, and no relay, since " + *why_not);
  }
  return config;
}

}  // namespace fedpress
