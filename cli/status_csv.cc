#include <set>
#include <string>
#include <string_view>

#include <fmt/format.h>

#include "cli/status_views.h"

namespace fedpress::cli {
namespace {

// Some locales split at semicolons, and then ignore these quotes.
std::string TextCell(std::string_view text) {
  std::string cell = "\"";
  bool may_start_cell = true;
  for (const char letter : text) {
    if (may_start_cell && std::string_view("=+-@").find(letter) != std::string_view::npos)
      cell += '\'';
    may_start_cell = letter == ';' || (may_start_cell && (letter == ' ' || letter == '"'));
    cell.append(letter == '"' ? 2 : 1, letter);
  }
  return cell + '"';
}

void PrintMetricCells(const std::set<std::string>& names, const Metrics& metrics) {
  for (const std::string& name : names) {
    const auto found = metrics.find(name);
    fmt::print(",{}", found != metrics.end() ? fmt::to_string(found->second) : "");
  }
}

}  // namespace

void PrintCsv(const JobStatus& status) {
  const auto evaluated = [](const RoundSummary& round) {
    return round.evaluation ? round.evaluation->metrics : Metrics();
  };
  std::set<std::string> training;
  std::set<std::string> evaluation;
  for (const RoundSummary& round : status.history) {
    for (const auto& [name, value] : round.metrics) training.insert(name);
    for (const auto& [name, value] : evaluated(round)) evaluation.insert(name);
  }

  fmt::print(
      "round,closed_at,seconds,clients,examples,bytes_up,bytes_down,uncompressed_bytes_up,"
      "uncompressed_bytes_down,failure{}",
      status.privacy ? ",epsilon" : "");
  for (const std::string& name : training) fmt::print(",{}", TextCell("metrics." + name));
  for (const std::string& name : evaluation) fmt::print(",{}", TextCell("evaluation." + name));
  fmt::print("\r\n");
  for (const RoundSummary& round : status.history) {
    const Traffic& traffic = round.traffic;
    fmt::print("{},{},{},{},{},{},{},{},{},{}", round.round, round.closed_at, round.seconds,
               round.clients, round.examples, traffic.up, traffic.down, traffic.uncompressed_up,
               traffic.uncompressed_down, round.failure.empty() ? "" : TextCell(round.failure));
    if (round.privacy) fmt::print(",{}", round.privacy->epsilon);
    PrintMetricCells(training, round.metrics);
    PrintMetricCells(evaluation, evaluated(round));
    fmt::print("\r\n");
  }
}

}  // namespace fedpress::cli
