#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <fmt/format.h>

#include "server/monitor/metric_tally.h"
#include "server/monitor/status_report.h"

namespace fedpress {
namespace {

// In some locales a spreadsheet splits cells at semicolons, and then ignores the quotes put here.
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

// Names that change from round to round would make the table grow with the square of the rounds.
// So past the commonest, a name gets a column only if that will be at least half full.
std::set<std::string> ChooseColumns(const std::vector<const Metrics*>& rounds,
                                    std::string_view kind, StatusReport& out) {
  constexpr size_t kColumnsForAnyName = 256;
  MetricTally tally;
  for (const Metrics* metrics : rounds) tally.Add(*metrics);
  const std::vector<MetricTally::Entry> ranked = tally.Ranked();
  std::set<std::string> names;
  for (const auto& [name, count] : ranked) {
    if (names.size() < kColumnsForAnyName || 2 * count >= rounds.size()) names.emplace(name);
  }
  if (names.size() < ranked.size()) {
    out.warnings.push_back(
        fmt::format("only the {} commonest of {} {} metrics have a column; --json has them all",
                    names.size(), ranked.size(), kind));
  }
  return names;
}

void PrintMetricCells(const std::set<std::string>& names, const Metrics& metrics,
                      StatusReport& out) {
  for (const std::string& name : names) {
    const auto found = metrics.find(name);
    out.Print(",{}", found != metrics.end() ? fmt::to_string(found->second) : "");
  }
}

}  // namespace

void PrintCsv(const JobStatus& status, StatusReport& out) {
  std::vector<const Metrics*> trained;
  std::vector<const Metrics*> evaluated;
  for (const RoundSummary& round : status.history) {
    trained.push_back(&round.metrics);
    if (round.evaluation) evaluated.push_back(&round.evaluation->metrics);
  }
  const std::set<std::string> training = ChooseColumns(trained, "training", out);
  const std::set<std::string> evaluation = ChooseColumns(evaluated, "evaluation", out);

  out.Print(
      "round,closed_at,seconds,clients,examples,bytes_up,bytes_down,uncompressed_bytes_up,"
      "uncompressed_bytes_down,failure{}",
      status.privacy ? ",epsilon" : "");
  for (const std::string& name : training) out.Print(",{}", TextCell("metrics." + name));
  for (const std::string& name : evaluation) out.Print(",{}", TextCell("evaluation." + name));
  if (!evaluated.empty()) out.Print(",evaluation_bytes_down,evaluation_uncompressed_bytes_down");
  out.Print("\r\n");
  for (const RoundSummary& round : status.history) {
    const Traffic& traffic = round.traffic;
    if (round.is_lost) {
      out.Print("{},,,,,,,,,its record is damaged or missing", round.round);
    } else {
      out.Print("{},{},{},{},{},{},{},{},{},{}", round.round, round.closed_at, round.seconds,
                round.clients, round.examples, traffic.up, traffic.down, traffic.uncompressed_up,
                traffic.uncompressed_down, round.failure.empty() ? "" : TextCell(round.failure));
    }
    if (status.privacy)
      out.Print(",{}", round.privacy ? fmt::to_string(round.privacy->epsilon) : "");
    PrintMetricCells(training, round.metrics, out);
    const RoundSummary::Evaluated result = round.evaluation.value_or(RoundSummary::Evaluated());
    PrintMetricCells(evaluation, result.metrics, out);
    if (!evaluated.empty() && round.is_lost) {
      out.Print(",,");
    } else if (!evaluated.empty()) {
      out.Print(",{},{}", result.traffic.down, result.traffic.uncompressed_down);
    }
    out.Print("\r\n");
  }
}

}  // namespace fedpress
