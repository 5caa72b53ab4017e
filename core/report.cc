#include "core/report.h"

#include <cmath>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

constexpr size_t kMaxClientNameBytes = 64;  // X.509's limit for a common name.
constexpr int64_t kMaxExamples = int64_t{1} << 40;
constexpr size_t kMaxMetrics = 256;
constexpr size_t kMaxMetricNameBytes = 128;

}  // namespace

Status CheckClientName(std::string_view name) {
  return CheckPlainName("client name", name, kMaxClientNameBytes);
}

Status CheckAttributes(const std::map<std::string, std::string>& attributes) {
  constexpr size_t kMaxAttributes = 64;
  constexpr size_t kMaxBytes = 128;
  if (attributes.size() > kMaxAttributes)
    return InvalidArgument("a client may have {} attributes, got {}", kMaxAttributes,
                           attributes.size());
  for (const auto& [name, value] : attributes) {
    RETURN_IF_ERROR(CheckPlainName("client attribute's name", name, kMaxBytes));
    if (value.size() > kMaxBytes) {
      return InvalidArgument("the value of attribute {} may have {} bytes, but {} has {}",
                             Quoted(name), kMaxBytes, Quoted(value), value.size());
    }
    if (FindInvalidUtf8(value) != std::string_view::npos) {
      return InvalidArgument("the value of attribute {} must be UTF-8, got {}", Quoted(name),
                             Quoted(value));
    }
  }
  return {};
}

Status CheckReport(const Report& report) {
  if (report.examples < 0 || report.examples > kMaxExamples) {
    return InvalidArgument("the example count must be from 0 to 2^40, got {}", report.examples);
  }
  if (report.metrics.size() > kMaxMetrics) {
    return InvalidArgument("an update may have {} metrics, got {}", kMaxMetrics,
                           report.metrics.size());
  }
  for (const auto& [name, value] : report.metrics) {
    RETURN_IF_ERROR(CheckPlainName("metric name", name, kMaxMetricNameBytes));
    if (!std::isfinite(value)) {
      return InvalidArgument("metric {}: expected a finite value, got {}", Quoted(name), value);
    }
  }
  return {};
}

}  // namespace fedpress
