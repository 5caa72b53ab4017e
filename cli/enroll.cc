// fedpress enroll

#include <algorithm>
#include <set>

#include "cli/certificate_checks.h"
#include "cli/commands.h"
#include "cli/enroll_options.h"
#include "cli/names_file.h"
#include "cli/new_files.h"
#include "cli/output.h"
#include "client/bindings/credentials.h"
#include "core/errors.h"
#include "core/report.h"
#include "core/text.h"
#include "server/auth/certificates.h"
#include "server/auth/names.h"
#include "server/config/job_config.h"

namespace fedpress::cli {
namespace {

// A name is no path, so what would make it one is escaped.
std::string FileStemFor(const std::string& name) {
  std::string stem;
  for (const char letter : name) {
    const bool is_special =
        letter == '/' || letter == '%' || (stem.empty() && (letter == '.' || letter == '-'));
    stem += is_special ? fmt::format("%{:02X}", static_cast<int>(letter)) : std::string(1, letter);
  }
  return stem;
}

// One form for all, so that every server and relay knows a client by the same bytes. In a few
// scripts that form is the longer one, and may not fit.
std::string NameToIssue(const std::string& typed) {
  const std::string composed = Composed(typed);
  return CheckClientName(composed).ok() ? composed : typed;
}

Status CheckName(const std::string& name, const EnrollArguments& arguments,
                 const JobConfig& config) {
  RETURN_IF_ERROR(CheckClientName(name));
  if (arguments.relay_hosts.empty() == HasName(config.tls.relays, name)) {
    return FailedPrecondition("--relay is for the names in tls.relays, and {} is {}", Quoted(name),
                              arguments.relay_hosts.empty() ? "one" : "not one");
  }
  if (arguments.admin && !HasName(config.tls.admins, name)) {
    return FailedPrecondition("admin rights come only by listing; add {} to tls.admins",
                              Quoted(name));
  }
  if (config.tls.KeepsName(name)) {
    return FailedPrecondition("[[tls.client]] keeps the name {} for an outside certificate",
                              Quoted(name));
  }
  return {};
}

// Where each name's file goes. All is checked first, so that a mistake leaves no half of a fleet.
Result<std::map<std::string, Path>> PlanFiles(const EnrollArguments& arguments,
                                              const JobConfig& config) {
  ASSIGN_OR_RETURN(NamesFile listed,
                   arguments.names_file ? NamesFile::Read(*arguments.names_file) : NamesFile());
  for (const std::string& warning : listed.warnings) Warn(warning);
  std::vector<std::string>& names = listed.names;
  names.insert(names.end(), arguments.names.begin(), arguments.names.end());
  if (names.empty()) return InvalidArgument("expected a client's name, or --names with some");
  const bool is_fleet = arguments.names_file || names.size() > 1;
  if (is_fleet && arguments.request) return InvalidArgument("--request is for one client");
  std::map<std::string, Path> files;
  for (const std::string& name : names) {
    RETURN_IF_ERROR(CheckName(name, arguments, config));
    const auto file_for = [&](const std::string& spelling) {
      const Path output = arguments.output;
      return is_fleet ? output / (FileStemFor(spelling) + ".toml") : output;
    };
    if (!files.emplace(NameToIssue(name), file_for(name)).second)
      return InvalidArgument("the name {} is given twice", Quoted(name));
    for (const std::string& spelling : std::set{name, Composed(name), Decomposed(name)}) {
      const Path file = file_for(spelling);
      if (Exists(file))
        return FailedPrecondition("{} exists; enroll replaces nothing", file.string());
    }
  }
  return files;
}

}  // namespace

Status Run(const EnrollArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
  ASSIGN_OR_RETURN(const auto files, PlanFiles(arguments, config));
  ASSIGN_OR_RETURN(ClientOptions options, CommonOptions(arguments, config));
  ASSIGN_OR_RETURN(
      const Identity authority,
      config.insecure ? Identity() : Identity::Read(*config.tls.ca, config.tls.ca_key));
  Enrolment enrolment{
      .admin = arguments.admin, .days = arguments.days, .relay_hosts = arguments.relay_hosts};
  if (arguments.request) {
    ASSIGN_OR_RETURN(enrolment.request, ReadFile(*arguments.request, kMaxPemBytes));
    RETURN_IF_ERROR(Within(CheckRequest(*enrolment.request), "{}", *arguments.request));
  }
  const std::string key_file = arguments.request && !arguments.keystore
                                   ? Path(*arguments.request).filename().replace_extension("key")
                                   : "";

  const bool is_fleet = files.begin()->second != arguments.output;
  NewFiles written;
  if (is_fleet) RETURN_IF_ERROR(written.MakeFolder(arguments.output));
  for (const auto& [name, file] : files) {
    options.name = enrolment.name = name;
    ASSIGN_OR_RETURN(Identity identity,
                     config.insecure ? Identity() : IssueClientIdentity(authority, enrolment));
    if (!config.insecure && name == files.begin()->first) {
      if (const auto early = DescribeEarlyEnd(identity, authority)) Warn(*early);
    }
    options.certificate = std::move(identity.certificate);
    options.key = std::move(identity.key);
    RETURN_IF_ERROR(written.Write(file, FormatCredentials(options, key_file), Access::kOwnerOnly));
  }
  if (is_fleet) {
    fmt::print("Wrote {} to {}, with which clients connect to {}.\n", Counted(files.size(), "file"),
               arguments.output, options.server);
  } else {
    fmt::print("Wrote {}, with which {} connects to {}.\n", arguments.output, options.name,
               options.server);
  }
  if (!key_file.empty()) fmt::print("It expects the site's key beside it, as {}.\n", key_file);
  RETURN_IF_ERROR(written.Keep());
  arguments.Audit("enroll", is_fleet ? Counted(files.size(), "client") : options.name);
  return {};
}

}  // namespace fedpress::cli
