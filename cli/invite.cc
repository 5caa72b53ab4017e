// fedpress invite

#include <chrono>
#include <cmath>
#include <thread>

#include "cli/commands.h"
#include "cli/enroll_options.h"
#include "cli/identity_files.h"
#include "cli/new_files.h"
#include "client/bindings/credentials.h"
#include "core/errors.h"
#include "core/hash.h"
#include "core/text.h"
#include "server/auth/names.h"
#include "server/enrolment/invitation.h"

namespace fedpress::cli {
namespace {

Result<Invitation> TermsOf(const InviteArguments& arguments) {
  constexpr double kMostDays = 3650;
  if (!(arguments.days > 0 && arguments.days <= kMostDays))
    return InvalidArgument("--days: expected more than 0 and at most {}, got {}", kMostDays,
                           arguments.days);
  Invitation invitation{
      .id = fmt::format("{:016x}", RandomId()),
      .expires =
          std::time(nullptr) + static_cast<std::time_t>(std::ceil(arguments.days * 24 * 60 * 60)),
      .uses = static_cast<uint64_t>(arguments.uses)};
  for (const std::string_view text : arguments.attributes) {
    const size_t equals = text.find('=');
    if (equals == std::string_view::npos)
      return InvalidArgument("--attribute: expected NAME=VALUE, got {}", Quoted(text));
    const std::string name(TrimmedName(text.substr(0, equals)));
    if (!invitation.attributes.emplace(name, TrimmedName(text.substr(equals + 1))).second)
      return InvalidArgument("--attribute: {} is given twice", Quoted(name));
  }
  RETURN_IF_ERROR(Within(Grant::Check(invitation.attributes), "--attribute"));
  return invitation;
}

// The job's first invitation makes the authority, and so turns enrolment on.
Result<EnrolmentAuthority> AuthorityOf(const JobConfig& config) {
  const EnrolmentFiles& files = config.tls.enrolment.value();
  if (!Exists(files.certificate)) {
    RETURN_IF_ERROR(WriteEnrolmentAuthority(config));
    fmt::print("Wrote {} and {}, with which the server signs for devices.\n",
               files.certificate.string(), files.key.string());
    std::this_thread::sleep_for(std::chrono::milliseconds(500));  // For a running server to notice.
  }
  ASSIGN_OR_RETURN(const std::string roots, ReadCertificates(config.tls.ca.value()));
  return EnrolmentAuthority::Read(files.certificate, files.key, StoreOf(roots));
}

std::string Describe(const Invitation& invitation) {
  std::vector<std::string> grants;
  for (const auto& [name, value] : invitation.attributes)
    grants.push_back(fmt::format("{} = {}", name, Quoted(value)));
  return fmt::format("Invitation {} is for {}, until {}{}{}. Keep it private.", invitation.id,
                     Counted(invitation.uses, "device"), UtcText(invitation.expires),
                     grants.empty() ? "" : ", and grants ", Joined(grants));
}

}  // namespace

Status Run(const InviteArguments& arguments) {
  ASSIGN_OR_RETURN(const JobConfig config, arguments.ReadJob());
  if (config.insecure)
    return FailedPrecondition(
        "the job runs without TLS, so clients name themselves and need no invitation");
  if (arguments.sign_in && config.enrolment.providers.empty())
    return FailedPrecondition("--sign-in needs an [[enrolment.provider]] in the job file");
  if (Exists(arguments.output))
    return FailedPrecondition("{} exists; invite replaces nothing", arguments.output);
  ASSIGN_OR_RETURN(const Invitation invitation, TermsOf(arguments));
  ASSIGN_OR_RETURN(ClientOptions options, CommonOptions({arguments}, config));
  ASSIGN_OR_RETURN(const EnrolmentAuthority authority, AuthorityOf(config));

  std::string terms = "It holds no secret: each device brings an ID token from the app's sign-in.";
  if (!arguments.sign_in) {
    ASSIGN_OR_RETURN(options.invitation, invitation.Seal(authority));
    terms = Describe(invitation);
  }
  NewFiles written;
  RETURN_IF_ERROR(written.Write(arguments.output, FormatInvitation(options, terms),
                                arguments.sign_in ? Access::kShared : Access::kOwnerOnly));
  fmt::print("Wrote {}, with which devices enrol at {}{}.\n{}\n", arguments.output, options.server,
             options.job.empty() ? "" : ", and ask for the job " + Quoted(options.job), terms);
  RETURN_IF_ERROR(written.Keep());
  arguments.Audit("invite", terms);
  return {};
}

}  // namespace fedpress::cli
