#include "tests/support/test_job.h"

#include <chrono>
#include <stdexcept>
#include <thread>

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>

#include "fedpress/safetensors.h"
#include "server/host/start_up.h"

namespace fedpress {

bool Eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

TestJob::TestJob(const Model& model, std::string settings)
    : settings(std::move(settings)),
      log(std::make_shared<spdlog::logger>(
          "", std::make_shared<spdlog::sinks::basic_file_sink_mt>(dir / "log"))) {
  log->flush_on(spdlog::level::trace);
  EXPECT_OK(WriteSafetensors(model, dir / "model.safetensors"));
}

Result<JobConfig> TestJob::ReadConfig() const {
  return ReadJobFile(dir.Write("job.toml", "[job]\nmodel = 'model.safetensors'\n" + settings +
                                               "\n[server]\nmonitor = ''\ninsecure = true\n" +
                                               server_settings));
}

Result<std::unique_ptr<Job>> TestJob::Open(JobConfig config) {
  return OpenJob(std::move(config), Resources());
}

Snapshot TestJob::AwaitRound(uint32_t round) const {
  std::optional<Snapshot> snapshot;
  const bool committed = Eventually([&] {
    snapshot = *Snapshot::Read(dir / "state");
    return snapshot && snapshot->head.record.round >= round;
  });
  if (!committed) throw std::runtime_error("the round was never committed:\n" + Log());
  return snapshot.value();
}

Model TestJob::ModelAfter(uint32_t round) const {
  EXPECT_OK(AwaitRound(round).Export(round, dir / "export.safetensors"));
  return *ReadSafetensors(dir / "export.safetensors");
}

std::string TestJob::Log() const { return *ReadFile(dir / "log", 1 << 24); }

}  // namespace fedpress
