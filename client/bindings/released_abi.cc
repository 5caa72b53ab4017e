// The entry points for apps that were compiled against an earlier layout of ClientOptions.
//
// An app builds, copies and destroys ClientOptions with the layout that it was compiled with, so a
// released layout is frozen. Today's has an inline namespace, whose name is part of the symbols of
// ReadCredentials and Client::Create. To add an option:
//
//  - If today's namespace is in no release, append the field, with a default that changes nothing.
//  - If it is, first move on to a new name in fedpress/client.h, credentials.cc and this file, and
//    add that to cmake/client.map. The old namespace gets a copy here, with its two functions.
//  - If a credentials file can set the option, each ReadCredentials here must refuse such a file.
//    An old app would otherwise run without something that its user has asked for.

#include <utility>

#include "core/errors.h"
#include "fedpress/client.h"

namespace fedpress {

// The layout of version 0.1, which had no inline namespace. It keeps its own name, so that abidiff
// can compare it with the released one. That name is ambiguous from here on, hence the alias.
typedef struct ClientOptions {
  std::string server;
  std::string ca;
  std::string certificate;
  std::string key;
  bool insecure;
  std::string name;
  CodecRegistry registry;
  std::vector<std::string> codecs;
  std::optional<std::chrono::milliseconds> give_up_after;
  std::function<void(LogLevel, std::string_view)> log;
  std::function<void(const Progress&)> progress;
  std::map<std::string, TensorType> expected_tensors;
  std::filesystem::path state_dir;
  std::vector<TaskKind> kinds;
  std::string server_name;
  std::string proxy;
  std::map<std::string, std::string> attributes;
  bool require_secure_aggregation;
  uint32_t min_cohort;
  double min_noise_multiplier;
  std::string peer_ca;
} FirstOptions;

namespace {

// Moves the fields that both layouts have.
template <typename To, typename From>
To Converted(From from) {
  return {.server = std::move(from.server),
          .ca = std::move(from.ca),
          .certificate = std::move(from.certificate),
          .key = std::move(from.key),
          .insecure = from.insecure,
          .name = std::move(from.name),
          .registry = std::move(from.registry),
          .codecs = std::move(from.codecs),
          .give_up_after = from.give_up_after,
          .log = std::move(from.log),
          .progress = std::move(from.progress),
          .expected_tensors = std::move(from.expected_tensors),
          .state_dir = std::move(from.state_dir),
          .kinds = std::move(from.kinds),
          .server_name = std::move(from.server_name),
          .proxy = std::move(from.proxy),
          .attributes = std::move(from.attributes),
          .require_secure_aggregation = from.require_secure_aggregation,
          .min_cohort = from.min_cohort,
          .min_noise_multiplier = from.min_noise_multiplier,
          .peer_ca = std::move(from.peer_ca)};
}

}  // namespace

// The label is the symbol of Client::Create(ClientOptions), which the class no longer declares.
Result<Client> CreateWithFirstOptions(FirstOptions options) asm(
    "_ZN8fedpress6Client6CreateENS_13ClientOptionsE");

Result<Client> CreateWithFirstOptions(FirstOptions options) {
  return Client::Create(Converted<abi2::ClientOptions>(std::move(options)));
}

Result<FirstOptions> ReadCredentials(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(abi2::ClientOptions options, abi2::ReadCredentials(path));
  for (const auto& [key, is_set] : {std::pair{"max_rounds", options.max_rounds.has_value()},
                                    {"min_distributed_noise", options.min_distributed_noise > 0},
                                    {"require_summed_reports", options.require_summed_reports},
                                    {"job", !options.job.empty()},
                                    {"invitation", !options.invitation.empty()},
                                    {"sign_in", options.id_token != nullptr}}) {
    if (!is_set) continue;
    return FailedPrecondition(
        "{} sets {}, which this app cannot keep until it is compiled with newer fedpress headers",
        path.string(), key);
  }
  return Converted<FirstOptions>(std::move(options));
}

}  // namespace fedpress
