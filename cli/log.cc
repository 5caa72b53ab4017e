#include "cli/log.h"

#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_color_sinks.h>

namespace fedpress::cli {
namespace {

std::string JsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// A logger with a name is a submitted job's.
class JobTag final : public spdlog::custom_flag_formatter {
 public:
  explicit JobTag(bool json) : json_(json) {}

  void format(const spdlog::details::log_msg& entry, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    const std::string_view name(entry.logger_name.data(), entry.logger_name.size());
    if (name.empty()) return;
    out.append(json_ ? fmt::format(R"("job":{},)", JsonString(name)) : fmt::format("[{}] ", name));
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JobTag>(json_);
  }

 private:
  bool json_;
};

class JsonMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& entry, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    out.append(JsonString({entry.payload.data(), entry.payload.size()}));
  }

  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<JsonMessage>();
  }
};

}  // namespace

std::shared_ptr<spdlog::logger> MakeLog(bool json) {
  auto log =
      std::make_shared<spdlog::logger>("", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
  auto format = std::make_unique<spdlog::pattern_formatter>(
      json ? spdlog::pattern_time_type::utc : spdlog::pattern_time_type::local);
  format->add_flag<JsonMessage>('*').add_flag<JobTag>('~', json).set_pattern(
      json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%~"message":%*})"
           : "%Y-%m-%d %H:%M:%S %^%l%$ %~%v");
  log->set_formatter(std::move(format));
  return log;
}

}  // namespace fedpress::cli
