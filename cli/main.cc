#include <cstdio>
#include <exception>
#include <memory>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "cli/commands.h"

namespace fedpress::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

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
    JobFile(enroll.job_file);
    Required("NAME", enroll.name, "The client's name");
    Required("-o,--output", enroll.output, "The file to write");
    command_->add_option("--server", enroll.server, "HOST:PORT to dial, if not server.address");

    auto& serve = Command<ServeArguments>("serve", "Run the job, or resume it");
    JobFile(serve.job_file);
    command_->add_flag("--exit-when-done", serve.exit_when_done, "Exit after the last round");

    auto& status = Command<StatusArguments>("status", "Show the job's state and history");
    JobFile(status.job_file);
    command_->add_flag("--json", status.json, "Print JSON, with every round");

    auto& model = Command<ExportArguments>("export", "Write the model as a safetensors file");
    JobFile(model.job_file);
    command_->add_option("--round", model.round, "The model after this round, if not the newest");
    command_->add_flag("--trainable", model.trainable, "Leave out frozen and local tensors");
    Required("-o,--output", model.output, "The file to write");

    auto& codecs = Command<CodecsArguments>("codecs", "List the codecs, or try them on a model");
    CLI::Option* file =
        command_->add_option("FILE", codecs.model, "A model or an update, as safetensors");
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
      return app_.exit(error) == 0 ? 0 : kBadUsage;
    }
    if (app_.get_subcommands().empty()) {
      fmt::print(stderr, "{}", app_.help());
      return kBadUsage;
    }
    if (outcome_.ok()) return 0;
    fmt::print(stderr, "fedpress: {}\n", outcome_.message());
    return kFailed;
  }

 private:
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

  void JobFile(std::string& target) { Required("JOB", target, "The job file, job.toml"); }

  CLI::App app_{"fedpress: a federated-learning server that compresses every layer", "fedpress"};
  CLI::App* command_ = nullptr;
  Status outcome_;
};

}  // namespace
}  // namespace fedpress::cli

int main(int argc, char** argv) {
  try {
    return fedpress::cli::CommandLine().Execute(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "fedpress: %s\n", error.what());
    return fedpress::cli::kFailed;
  }
}
