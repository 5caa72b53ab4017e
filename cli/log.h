#ifndef FEDPRESS_CLI_LOG_H_
#define FEDPRESS_CLI_LOG_H_

#include <memory>

#include <spdlog/logger.h>

namespace fedpress::cli {

// To standard error: lines for people, or one JSON object on each.
std::shared_ptr<spdlog::logger> MakeLog(bool json);

}  // namespace fedpress::cli

#endif  // FEDPRESS_CLI_LOG_H_
