#ifndef FEDPRESS_SERVER_CONFIG_PUBLISH_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_PUBLISH_CONFIG_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

namespace fedpress {

class TomlReader;
struct JobConfig;

// Which of a job's models clients can fetch without a task.
enum class PublishPolicy : uint8_t { kNone, kNewest, kBest, kPicked };

std::string_view NameOf(PublishPolicy policy);  // As in the job file.

// The job file's [publish] table.
struct PublishConfig {
  // [job], [evaluation] and [privacy] have been read.
  static PublishConfig Read(TomlReader& table, const JobConfig& job);

  std::optional<PublishPolicy> model;     // If the file does not say, see PolicyOf.
  std::chrono::milliseconds interval{0};  // The least time from one published model to the next.
  size_t keep = 4;                        // Published models, for patches to build on.
  std::chrono::milliseconds signature_lifetime = std::chrono::days(7);

  bool is_main_job = true;  // Not a setting: a client that names no job means this one.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_PUBLISH_CONFIG_H_
