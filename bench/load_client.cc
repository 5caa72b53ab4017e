// Many clients on the real SDK, each with a connection of its own. Client k returns the model plus
// a constant that differs by client and round, and claims 1 + k % 7 examples.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include <CLI/CLI.hpp>
#include <absl/synchronization/mutex.h>

#include "fedpress/client.h"

namespace {

struct Load {
  std::vector<fedpress::ClientOptions> clients;
  size_t part = 0;
  size_t parts = 1;
  size_t at_once = 0;
  int most_pause_ms = 0;
  bool queues_up = false;
};

// False once the job is finished. `weights` are used again from task to task, as an app's are.
bool DoOneTask(const Load& load, size_t index, fedpress::Client& client, fedpress::Model& weights) {
  std::optional<fedpress::Task> task = *client.NextTask();
  if (!task) return false;
  if (weights.tensors.empty()) {
    weights = *task->Fetch();
  } else if (const fedpress::Status fetched = task->FetchInto(weights); !fetched.ok()) {
    throw std::runtime_error(fetched.message());
  }
  const size_t number = load.part + index * load.parts;
  const float step = 1e-4F * static_cast<float>(number + 1 + task->round());
  for (auto& [name, tensor] : weights.tensors) {
    for (float& value : tensor.values<float>()) value += step;
  }
  std::this_thread::sleep_for(
      std::chrono::milliseconds(load.most_pause_ms * index / load.clients.size()));
  *task->Submit(weights, {.examples = static_cast<int64_t>(1 + number % 7)});
  return true;
}

void Work(const Load& load, size_t worker) try {
  fedpress::Model weights;
  if (load.at_once == 0) {
    // With std::counting_semaphore, each turn would wake all the threads that wait for theirs.
    static std::mutex queue;
    std::unique_lock turn(queue, std::defer_lock);
    if (load.queues_up) turn.lock();
    fedpress::Client client = *fedpress::Client::Create(load.clients[worker]);
    if (load.queues_up) {
      while (client.CheckIn().status().code() == fedpress::StatusCode::kUnavailable) {
      }
      turn.unlock();
    }
    while (DoOneTask(load, worker, client, weights)) {
    }
    return;
  }
  for (size_t number = worker;; number += load.at_once) {
    if (number >= load.clients.size()) number = worker;
    fedpress::Client client = *fedpress::Client::Create(load.clients[number]);
    if (!DoOneTask(load, number, client, weights)) return;
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "load_client: %s\n", error.what());
  std::_Exit(1);
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("Runs the clients FOLDER/0.toml, FOLDER/1.toml and so on until the job is finished");
  Load load;
  std::filesystem::path folder;
  std::vector<std::string> servers;
  app.add_option("FOLDER", folder, "As `fedpress enroll` has filled it")->required();
  app.add_option("--server", servers,
                 "What the clients dial, in turn, if not what their files say");
  app.add_option("--at-once", load.at_once,
                 "Only so many clients exist at a time, each for one task");
  app.add_option("--pause-ms", load.most_pause_ms, "Training takes from none to so much time");
  app.add_flag("--queue-up", load.queues_up, "Connect one at a time, to a paused job");
  app.add_option("--parts", load.parts, "So many processes share the clients")
      ->check(CLI::PositiveNumber);
  app.add_option("--part", load.part, "Which of them this is, from 0");
  CLI11_PARSE(app, argc, argv);
  // Debian builds gRPC's locks with a checker, through which all threads would pass in turn.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  for (size_t number = load.part; exists(folder / (std::to_string(number) + ".toml"));
       number += load.parts) {
    load.clients.push_back(*fedpress::ReadCredentials(folder / (std::to_string(number) + ".toml")));
    if (!servers.empty()) load.clients.back().server = servers[number % servers.size()];
  }
  if (load.clients.empty()) throw std::runtime_error("the folder has no 0.toml");
  load.at_once = std::min(load.at_once, load.clients.size());
  std::vector<std::jthread> workers(load.at_once > 0 ? load.at_once : load.clients.size());
  for (size_t i = 0; i < workers.size(); ++i) workers[i] = std::jthread(Work, std::cref(load), i);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "load_client: %s\n", error.what());
  return 1;
}
