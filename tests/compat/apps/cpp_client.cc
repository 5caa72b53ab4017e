// Calls every function of fedpress/client.h, and depends on every field of its structs, as the only
// client of the job in test_apps.py. It takes the arguments of c_client.c, and trains the same.

#include <array>
#include <chrono>
#include <iostream>

#include "expect.h"
#include "fedpress/client.h"

namespace {

using fedpress::Client;
using fedpress::ClientOptions;
using fedpress::StatusCode;
using fedpress::Task;
using namespace std::chrono_literals;

constexpr size_t kValues = 40 * 50;

fedpress::TensorType Floats(fedpress::Shape shape) {
  return *fedpress::TensorType::Of(fedpress::DType::kF32, std::move(shape));
}

ClientOptions Options(char** argv) {
  ClientOptions options = *fedpress::ReadCredentials(argv[1]);
  EXPECT(options.server == argv[4] && options.ca == argv[5] && options.certificate == argv[6]);
  EXPECT(options.key == argv[7] && options.name == "a" && !options.insecure);
  options.proxy = argv[2];
  options.server_name = "localhost";
  options.attributes = {{"region", "eu"}};
  EXPECT(options.registry.Load(argv[3]).ok());
  options.codecs = {"sign"};
  options.expected_tensors = {{"w", Floats({40, 50})},
                              {"count", *fedpress::TensorType::Named("I64", {}, 8)}};
  return options;
}

// What making a client and its first call end with.
StatusCode FirstOutcome(ClientOptions options, fedpress::Timeout timeout = 60s) {
  fedpress::Result<Client> client = Client::Create(std::move(options));
  const fedpress::Status status =
      client.ok() ? client->NextTask(timeout).status() : client.status();
  EXPECT(!status.message().empty());
  return status.code();
}

void CheckFailures(char** argv) {
  ClientOptions plain = {.server = argv[4], .insecure = true, .name = "a"};
  EXPECT(FirstOutcome(plain, 50ms) == StatusCode::kDeadlineExceeded);
  int messages = 0;
  plain.give_up_after = 300ms;
  plain.log = [&](fedpress::LogLevel level, std::string_view message) {
    messages += level <= fedpress::LogLevel::kWarning && !message.empty();
  };
  EXPECT(FirstOutcome(plain, {}) == StatusCode::kUnavailable && messages > 0);

  const auto outcome_with = [&](auto field, auto value) {
    ClientOptions options = Options(argv);
    options.*field = value;
    return FirstOutcome(std::move(options));
  };
  constexpr StatusCode kRefused = StatusCode::kFailedPrecondition;
  EXPECT(outcome_with(&ClientOptions::require_secure_aggregation, true) == kRefused);
  EXPECT(outcome_with(&ClientOptions::min_cohort, 2U) == kRefused);
  EXPECT(outcome_with(&ClientOptions::min_noise_multiplier, 1.0) == kRefused);
  EXPECT(outcome_with(&ClientOptions::peer_ca, "no PEM") == StatusCode::kInvalidArgument);
  auto other_model = Options(argv).expected_tensors;
  other_model.at("w") = Floats({50, 40});
  EXPECT(outcome_with(&ClientOptions::expected_tensors, other_model) == kRefused);
}

void CheckConfig(const fedpress::Config& config) {
  EXPECT(*config.Boolean("shuffle") && *config.Integer("steps") == 3);
  EXPECT(*config.Text("town") == "Zürich");
  EXPECT(config.Text("absent").status().code() == StatusCode::kNotFound);
  EXPECT(config.entries.size() == 5 && config.entries.front().key == "net");
  const auto& net = std::get<fedpress::Config>(config.entries.front().value.value);
  const auto& widths = std::get<std::vector<fedpress::ConfigValue>>(net.Find("widths")->value);
  EXPECT(widths.size() == 2 && std::get<int64_t>(widths[1].value) == 50);
}

void CheckOffer(const Task& task) {
  EXPECT(task.rounds() == 2 && !task.cancelled() && task.download_bytes() >= 4 * kValues);
  EXPECT(task.time_left() > 0ms && task.time_left() <= 10min);
  CheckConfig(task.config());
  const std::vector<fedpress::TensorInfo>& tensors = task.tensors();
  EXPECT(tensors.size() == 4 && tensors[3].same_as == "w");
  EXPECT(tensors[0].role == fedpress::Role::kFrozen && tensors[1].role == fedpress::Role::kBuffer);
  const fedpress::TensorInfo& w = tensors[2];
  EXPECT(w.name == "w" && w.type == Floats({40, 50}) && w.role == fedpress::Role::kTrainable);
  EXPECT(w.download_codec == "none" && w.upload_codec == "sign" && w.patch_codec.empty());
}

fedpress::Receipt Evaluate(Task& task) {
  const fedpress::Model model = *task.Fetch(60s);
  EXPECT(model.tensors.at("base").type().dtype() == fedpress::DType::kF16);
  const float first = model.tensors.at("w_tied").values<float>()[0];
  return *task.Submit({.examples = 5, .metrics = {{"first", first}}}, 60s);
}

fedpress::Receipt Train(Task& task) {
  std::vector<float> w(kValues);
  std::array<int64_t, 1> count{};
  fedpress::Model model;
  model.tensors.emplace("w", *fedpress::Tensor::Borrow<float>({40, 50}, w));
  model.tensors.emplace("count", *fedpress::Tensor::Borrow<int64_t>({}, count));
  EXPECT(task.FetchInto(model).ok());
  const fedpress::Report report = {.examples = 10, .metrics = {{"first", w[0]}}};
  const auto rate = static_cast<float>(*task.config().Number("rate"));
  for (size_t i = 0; i < kValues; ++i) w[i] += i % 3 == 0 ? rate : -rate;
  count[0] += task.round();
  EXPECT(task.Submit(model, {.examples = -1}).status().code() == StatusCode::kInvalidArgument);
  return *task.Submit(model, report);
}

}  // namespace

int main(int argc, char** argv) try {
  EXPECT(argc == 8);
  CheckFailures(argv);

  std::map<fedpress::Direction, uint64_t> bytes_done;
  ClientOptions options = Options(argv);
  options.state_dir = "device";
  options.kinds = {fedpress::TaskKind::kTrain, fedpress::TaskKind::kEvaluate};
  options.progress = [&](const fedpress::Progress& progress) {
    EXPECT(progress.bytes_done <= progress.bytes_total);
    bytes_done[progress.direction] = progress.bytes_done;
  };
  Client client = *Client::Create(std::move(options));
  client.Interrupt();  // No call is under way, so none ends.

  Task task = client.NextTask().value().value();
  CheckOffer(task);
  task.GiveBack();
  EXPECT(task.cancelled());
  while (std::optional<Task> next = *client.NextTask(60s)) {
    task = *std::move(next);
    const fedpress::Receipt receipt =
        task.kind() == fedpress::TaskKind::kEvaluate ? Evaluate(task) : Train(task);
    EXPECT(receipt.accepted && receipt.reason.empty() && !receipt.provisional);
  }
  EXPECT(bytes_done[fedpress::Direction::kDownload] >= 4 * kValues);
  EXPECT(bytes_done[fedpress::Direction::kUpload] >= kValues / 8);

  const fedpress::CheckInResult last = *client.CheckIn(60s);
  EXPECT(last.finished && !last.task && last.come_back_after == 0ms);
  client.Cancel();
  EXPECT(client.NextTask().status().code() == StatusCode::kCancelled);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
