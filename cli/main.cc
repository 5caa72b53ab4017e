#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <memory>
#include <new>
#include <sstream>
#include <system_error>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/mapping_faults.h"
#include "cli/output.h"

namespace fedpress::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;
constexpr const char* kJobOrCredentials =
    "The job file; or, from elsewhere, an admin's credentials";

// The next file to be opened would take a closed stream's number, and get what is printed there.
// The stand-in is for reading, so that printing still fails.
void ReserveStandardStreams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);
  }
}

// A write past `ulimit -f` then fails like any other. Unlike SIG_IGN, a handler is not passed on to
// the commands that a server runs.
void SurviveFileSizeLimit() {
  std::signal(SIGXFSZ, [](int /*signal*/) {});
}

int Fail(const char* message) {
  // A failure without a message has been logged.
  if (*message != '\0') std::fprintf(stderr, "fedpress: %s\n", message);
  return kFailed;
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "fedpress " FEDPRESS_VERSION);
    app_.require_subcommand(0, 1);

    auto& init = Command<InitArguments>("init", "Write a job file, a CA and a server certificate");
    Required("DIR", init.directory, "The job's folder");
    Required("--model", init.model, "The first model: safetensors files, or an index.json")
        ->allow_extra_args(false);
    command_->add_option("--host", init.hosts, "A name or IP address that clients will dial")
        ->allow_extra_args(false);

    auto& enroll = Command<EnrollArguments>("enroll", "Write the file that a client connects with");
    JobFile(enroll);
    command_->add_option("NAME", enroll.names, "The client's name, or several");
    command_->add_option("--names", enroll.names_file, "A file with one name on each line");
    CredentialsFile(enroll, "The file to write; for several clients, the folder");
    CLI::Option* request = command_->add_option("--request", enroll.request,
                                                "Sign the site's own PEM request, and make no key");
    command_
        ->add_flag("--keystore", enroll.keystore,
                   "The app signs with that key itself, so name no key file")
        ->needs(request);
    command_
        ->add_option("--days", enroll.days, "How long the certificate lasts, if the authority does")
        ->capture_default_str()
        ->check(CLI::Range(1, 3650));
    CLI::Option* admin = command_->add_flag("--admin", enroll.admin,
                                            "For a name in tls.admins, and not for training");
    command_
        ->add_option("--relay", enroll.relay_hosts,
                     "For a name in tls.relays: a host by which its clients will dial it")
        ->allow_extra_args(false)
        ->type_name("HOST")
        ->excludes(admin);

    auto& invite = Command<InviteArguments>("invite", "Write a file with which devices enrol");
    JobFile(invite);
    CredentialsFile(invite, "The file to write");
    CLI::Option* uses = command_->add_option("--uses", invite.uses, "How many devices may use it")
                            ->capture_default_str()
                            ->check(CLI::Range(int64_t{1}, int64_t{1'000'000'000}));
    CLI::Option* days = command_->add_option("--days", invite.days, "For how long; 0.5 is 12 hours")
                            ->capture_default_str();
    CLI::Option* attribute = command_
                                 ->add_option("--attribute", invite.attributes,
                                              "Grant its devices this verified attribute")
                                 ->allow_extra_args(false)
                                 ->type_name("NAME=VALUE");
    command_->add_flag("--sign-in", invite.sign_in, "With no secret: devices bring an ID token")
        ->excludes(uses, days, attribute);

    auto& revoke = Command<RevokeArguments>("revoke", "Lock clients out, without a restart");
    JobFile(revoke);
    command_->add_option("NAME", revoke.names,
                         "Revoke every certificate that this name has so far");
    command_->add_option("--certificate", revoke.fingerprints, "Revoke one, by its SHA-256")
        ->allow_extra_args(false);
    CLI::Option* invitation = command_
                                  ->add_option("--invitation", revoke.invitations,
                                               "Let no more devices use this file, or id")
                                  ->allow_extra_args(false);
    command_->add_flag("--with-devices", revoke.with_devices, "Also lock out all that have used it")
        ->needs(invitation);

    auto& renew =
        Command<RenewArguments>("renew", "Replace the server's certificate, without a restart");
    JobFile(renew);
    CLI::Option* host = command_
                            ->add_option("--host", renew.hosts,
                                         "A further name or IP address that clients will dial")
                            ->allow_extra_args(false);
    command_
        ->add_flag("--enrolment", renew.enrolment,
                   "Make or replace the enrolment authority instead")
        ->excludes(host);

    auto& serve = Command<ServeArguments>("serve", "Run the job, or resume it");
    JobFile(serve);
    command_->add_flag("--exit-when-done", serve.exit_when_done, "Exit after the last round");
    command_->add_flag("--stop-on-eof", serve.stop_on_eof, "Stop when standard input closes");
    command_->add_option("--hooks", serve.hooks)->group("");  // Only for the Python package.
    command_->add_flag("--check", serve.check,
                       "Only check the job, its files and its state folder");

    auto& relay =
        Command<RelayArguments>("relay", "Serve clients for a root, and send it their sum");
    JobFile(relay, "The file that `enroll --relay` wrote", "CREDENTIALS");
    command_->add_flag("--exit-when-done", relay.exit_when_done, "Exit after the last round");
    command_->add_flag("--stop-on-eof", relay.stop_on_eof, "Stop when standard input closes");

    auto& health = Command<HealthArguments>("health", "Exit with 0 if a server is alive");
    command_->add_option("MONITOR", health.monitor, "The server's monitor port")
        ->envname("FEDPRESS_SERVER__MONITOR")
        ->capture_default_str();
    command_->add_flag("--ready", health.ready, "And only if it takes clients");

    auto& submit = Command<SubmitArguments>("submit", "Add a job to a running server");
    JobFile(submit, "The job file to send, with its model");
    Required("--credentials", submit.credentials,
             "An admin's credentials; or, on the server's machine, its own job file");
    CLI::Option* update = command_->add_flag("--update", submit.update,
                                             "Replace the job file of the job that has this name");
    command_
        ->add_flag("--model-on-server", submit.model_on_server,
                   "job.model is a path on the server, so send no model")
        ->excludes(update);

    auto& jobs = Command<JobsArguments>("jobs", "List a running server's jobs");
    AdminFiles(jobs);
    command_->add_flag("--json", jobs.json, "Print JSON");

    using enum ControlArguments::Action;
    Control("pause", "Stop handing out tasks", kPause);
    Control("resume", "Go on with a job that is paused or stopped, or has failed", kResume);
    Control("stop", "End a job early, and keep its models", kStop);
    Control("remove", "Delete a submitted job that has ended", kRemove)->required();
    AdminFiles(Command<ReloadArguments>("reload", "Have a running server read its job file again"));

    auto& rollback = Command<RollbackArguments>("rollback", "Go on from an earlier round's model");
    AdminFiles(rollback);
    JobName(rollback);
    Required("--round", rollback.round, "The round that becomes the newest");

    auto& publish = Command<PublishArguments>("publish", "Pick the model that devices fetch");
    AdminFiles(publish);
    JobName(publish);
    Required("--round", publish.round, "The round whose model it is");

    auto& status = Command<StatusArguments>("status", "Show the job's state and history");
    JobFile(status, kJobOrCredentials);
    JobName(status);
    CLI::Option* one =
        command_->add_option("--round", status.round, "Show who took part in this round");
    CLI::Option* json = command_->add_flag("--json", status.json, "Print JSON, with every round");
    CLI::Option* csv =
        command_->add_flag("--csv", status.csv, "Print the history as CSV")->excludes(one, json);
    command_->add_flag("--watch", status.watch, "Follow the job until it is finished")
        ->excludes(one, json, csv);

    auto& privacy =
        Command<StatusArguments>("privacy", "Say what privacy the job gives, and to whom");
    privacy.is_about_privacy = true;
    JobFile(privacy, kJobOrCredentials);
    JobName(privacy);
    command_->add_flag("--json", privacy.json, "Print JSON");

    auto& model = Command<ExportArguments>("export", "Write the model as a safetensors file");
    JobFile(model, kJobOrCredentials);
    JobName(model);
    CLI::Option* round = command_->add_option("--round", model.round,
                                              "The model after this round, if not the newest");
    command_->add_flag("--best", model.best, "The best model by evaluation.best")->excludes(round);
    command_->add_option("--before-rollback", model.before_rollback,
                         "From what this rollback, counted from 1, has replaced");
    command_->add_flag("--trainable", model.trainable, "Leave out frozen and local tensors");
    Required("-o,--output", model.output, "The file to write");

    auto& backup = Command<BackupArguments>("backup", "Copy a server's jobs, even while it runs");
    JobFile(backup);
    Required("-o,--output", backup.output, "A new folder, from which `serve` can go on");

    auto& codecs = Command<CodecsArguments>("codecs", "List the codecs, or try them on a model");
    CLI::Option* file =
        command_->add_option("FILE", codecs.model, "A model or an update, as safetensors");
    command_->add_option("--minus", codecs.minus, "Try the change from this model to FILE")
        ->needs(file);
    command_->add_option("--codec", codecs.specs, "Try this spec, such as quant:bits=4")
        ->allow_extra_args(false)
        ->needs(file);
    command_->add_option("--plugin", codecs.plugins, "Load a codec's shared library")
        ->allow_extra_args(false);
    command_->add_option("--min-elements", codecs.min_elements, "Leave out smaller tensors")
        ->capture_default_str()
        ->check(CLI::Range(int64_t{0}, INT64_MAX))
        ->needs(file);
    command_->add_flag("--layers", codecs.layers, "Show each layer too")->needs(file);
    command_->add_flag("--json", codecs.json, "Print JSON");
  }

  int Execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      std::ostringstream help;
      if (app_.exit(error, help) != 0) return kBadUsage;
      fmt::print("{}", help.str());
      return Finish();
    }
    if (app_.get_subcommands().empty()) {
      std::fputs(app_.help().c_str(), stderr);
      return kBadUsage;
    }
    return Finish();
  }

 private:
  int Finish() const {
    const Status outcome = outcome_.ok() ? FlushOutput() : outcome_;
    return outcome.ok() ? 0 : Fail(outcome.message().c_str());
  }

  // Starts a command, to which the options that follow belong.
  template <typename Arguments>
  Arguments& Command(const std::string& name, const std::string& description) {
    const auto arguments = std::make_shared<Arguments>();
    command_ = app_.add_subcommand(name, description);
    command_->callback([this, arguments] { outcome_ = Run(*arguments); });
    return *arguments;
  }

  template <typename T>
  CLI::Option* Required(const std::string& name, T& target, const std::string& description) {
    return command_->add_option(name, target, description)->required();
  }

  void JobFile(JobArguments& target, const std::string& description = "The job file, job.toml",
               const std::string& name = "JOB") {
    Required(name, target.job_file, description);
    command_->add_option("--set", target.settings, "Override a key of the job file: job.rounds=50")
        ->allow_extra_args(false)
        ->type_name("KEY=VALUE");
  }

  void CredentialsFile(CredentialsArguments& target, const std::string& description) {
    Required("-o,--output", target.output, description);
    CLI::Option* server = command_->add_option(
        "--server", target.server,
        "HOST:PORT or URL to dial, or several with commas, if not server.address");
    command_->add_flag("--https", target.https, "Dial the HTTPS door, at https.url")
        ->excludes(server);
    command_->add_option("--server-ca", target.server_ca,
                         "The PEM file to trust the server by, if not tls.server_ca; or `system`");
    command_->add_option("--server-name", target.server_name,
                         "The name in the server's certificate, if not the one dialled");
    command_->add_option("--job", target.job,
                         "The job to work for, by name; `*` for any that fits");
  }

  void AdminFiles(AdminArguments& target) {
    JobFile(target, kJobOrCredentials);
    command_->add_option("--credentials", target.credentials,
                         "If not tls/admin.toml beside the job file");
  }

  CLI::Option* JobName(AdminArguments& target) {
    // An unset variable of a script's must not come to mean the main job.
    const auto has_text = [](const std::string& name) {
      return name.empty() ? "the name is empty" : "";
    };
    return command_
        ->add_option("--job", target.job, "A submitted job, in place of the server's own")
        ->type_name("NAME")
        ->check(has_text);
  }

  // Returns the option that names the job.
  CLI::Option* Control(const std::string& name, const std::string& description,
                       ControlArguments::Action action) {
    auto& control = Command<ControlArguments>(name, description);
    control.action = action;
    AdminFiles(control);
    return JobName(control);
  }

  CLI::App app_{"fedpress: a federated-learning server that compresses every layer", "fedpress"};
  CLI::App* command_ = nullptr;
  Status outcome_;
};

}  // namespace
}  // namespace fedpress::cli

int main(int argc, char** argv) {
  namespace cli = fedpress::cli;
  cli::ReserveStandardStreams();
  cli::SurviveFileSizeLimit();
  cli::ExplainMappingFaults([](const std::string& message) { cli::Fail(message.c_str()); });
  try {
    return cli::CommandLine().Execute(argc, argv);
  } catch (const std::bad_alloc&) {
    return cli::Fail("out of memory");
  } catch (const std::system_error& error) {
    if (std::ferror(stdout) == 0) return cli::Fail(error.what());
    return cli::Fail(("cannot write to standard output: " + error.code().message()).c_str());
  } catch (const std::exception& error) {
    return cli::Fail(error.what());
  }
}
