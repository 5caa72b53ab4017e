// fedpress revoke

#include <chrono>
#include <set>
#include <thread>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/errors.h"
#include "core/text.h"
#include "fedpress/client.h"
#include "server/auth/names.h"
#include "server/auth/revocations.h"
#include "server/config/job_config.h"
#include "server/enrolment/invitation.h"
#include "server/host/submissions.h"
#include "server/storage/snapshot.h"

namespace fedpress::cli {
namespace {

// A misspelt name would lock nobody out. The server has no list of clients, but it has a history.
void WarnOfStrangers(const std::vector<std::string>& names, const JobConfig& config) {
  if (names.empty()) return;
  std::set<std::string> seen(config.tls.relays.begin(), config.tls.relays.end());
  seen.insert(config.tls.admins.begin(), config.tls.admins.end());
  for (const Path& folder : StateFolders(config)) {
    const Result<Snapshot> snapshot = Snapshot::ReadStarted(folder);
    if (!snapshot.ok()) continue;
    std::ignore = snapshot->WalkHistory([&](const StoredFile& /*file*/, const Commit& commit) {
      for (const Participant& client : commit.record.participants) seen.insert(client.name);
      for (const Absence& client : commit.record.absences) seen.insert(client.name);
      return true;
    });
  }
  std::set<std::string> composed;
  for (const std::string& name : seen) composed.insert(Composed(name));
  for (const std::string& name : names) {
    if (composed.contains(Composed(name))) continue;
    Warn(fmt::format("no round has had a client {}{}", Quoted(name),
                     Suggestion(name, std::vector(seen.begin(), seen.end()))));
  }
}

// An argument is an id, or else the invitation's file.
Result<std::string> InvitationId(const std::string& argument) {
  if (!Exists(argument)) return argument;
  ASSIGN_OR_RETURN(const ClientOptions options, ReadCredentials(argument));
  if (options.invitation.empty()) return InvalidArgument("{} holds no invitation", argument);
  ASSIGN_OR_RETURN(const SealedInvitation sealed,
                   Within(SealedInvitation::Open(options.invitation), "{}", argument));
  return sealed.terms.id;
}

}  // namespace

Status Run(const RevokeArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
  if (arguments.names.empty() && arguments.fingerprints.empty() && arguments.invitations.empty())
    return InvalidArgument("expected a client's name, or --certificate or --invitation");
  if (config.insecure)
    return FailedPrecondition("the job runs without TLS, so anyone may use any name");
  for (const std::string& warning : Revocations::Read(config.tls.revoked).warnings) Warn(warning);
  Revocations::Additions additions{
      arguments.names, arguments.fingerprints, {}, arguments.with_devices};
  for (const std::string& argument : arguments.invitations) {
    ASSIGN_OR_RETURN(additions.invitations.emplace_back(), InvitationId(argument));
  }
  RETURN_IF_ERROR(Revocations::Add(config.tls.revoked, additions, std::time(nullptr)));
  MatchOwner(config.tls.revoked, config.state_dir);
  for (const auto& revoked : {arguments.names, arguments.fingerprints, additions.invitations}) {
    if (!revoked.empty()) arguments.Audit("revoke", Joined(revoked));
  }
  WarnOfStrangers(arguments.names, config);
  // By then a running server has read the file, and a new certificate counts as issued later.
  std::this_thread::sleep_for(std::chrono::milliseconds(1100));
  fmt::print("Revoked, in {}. Updates that were accepted before stay in the model.\n",
             config.tls.revoked.string());
  return {};
}

}  // namespace fedpress::cli
