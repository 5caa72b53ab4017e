#include "server/modes/privacy/statement.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/text.h"
#include "server/accounting/accountant.h"
#include "server/config/privacy_account.h"
#include "server/modes/privacy/privacy_terms.h"

namespace fedpress {
namespace {

std::string MechanismOf(const PrivacyConfig& config, const PrivacySpent& account) {
  std::string text =
      fmt::format("{} noise with multiplier {:.4g}", config.NoiseName(), account.noise_multiplier);
  if (config.noise == NoiseKind::kFtrl)
    text += " and " + Counted(account.correlation.buffers.size(), "buffer");
  if (config.secure) text += ", under secure aggregation";
  if (config.sampling_rate)
    text += fmt::format(", at a sampling rate of {}", *config.sampling_rate);
  return text;
}

std::string AssumptionsOf(const PrivacyConfig& config) {
  std::vector<std::string> parts = {"each client has one name"};
  if (const auto& most = config.limits.max_rounds)
    parts.push_back("the server lets none into more than " + Counted(*most, "round"));
  if (const uint32_t apart = config.limits.min_separation; apart > 1)
    parts.push_back(fmt::format("the server keeps each one's rounds {} apart", apart));
  if (config.sampling_rate) parts.emplace_back("the draw stays secret");
  if (config.noise == NoiseKind::kDistributed)
    parts.emplace_back("two thirds of each cohort add their noise and keep it secret");
  return fmt::format("{}", fmt::join(parts, "; "));
}

}  // namespace

Guarantee Guarantee::Of(const PrivacyConfig& config, const PrivacySpent& account) {
  Guarantee guarantee{
      .unit = "one client's whole data, against updates of zeros in its place",
      .against = "whoever sees only the models: clients, and users of the result",
      .not_against = "the server, and whoever can read its state folder",
      .mechanism = MechanismOf(config, account),
      .assumes = AssumptionsOf(config),
      .outside =
          "who takes part, when, and the size of their uploads; and any metrics that they send"};
  if (config.sampling_rate) guarantee.not_against += " or watch its network";
  if (config.noise == NoiseKind::kDistributed) {
    guarantee.against =
        "a server that follows the protocol and reads all it can, and everyone else";
    guarantee.not_against = "a server that poses as clients, or has many of them on its side";
  } else if (config.noise == NoiseKind::kClient) {
    guarantee.against = "everyone, the server too, for the updates in committed rounds";
    guarantee.not_against = "a server that keeps other uploads, unless clients set max_rounds";
  }
  return guarantee;
}

Forecast Forecast::Of(const JobConfig& config, const PrivacySpent& account, uint32_t round) {
  const PrivacyConfig& privacy = config.privacy;
  const auto is_affordable = [&](uint32_t more) {
    return !privacy.epsilon || AfterMoreRounds(privacy, account, more).epsilon <= *privacy.epsilon;
  };
  uint32_t more = std::max(config.rounds, round) - round;
  if (privacy.epsilon && account.next_epsilon > *privacy.epsilon) more = 0;
  if (more > 0 && !is_affordable(more))
    more = *std::ranges::partition_point(std::views::iota(1U, more + 1), is_affordable) - 1;

  Forecast forecast{round + more, more > 0 ? AfterMoreRounds(privacy, account, more) : account};
  if (privacy.sampling_rate) {
    forecast.epsilon_if_watched = GaussianEpsilon(
        std::sqrt(forecast.account.rounds_charged) / account.noise_multiplier, account.delta);
  }
  return forecast;
}

std::vector<std::string> DescribeSecureAggregation(const JobConfig& config) {
  const PrivacyConfig& privacy = config.privacy;
  if (!privacy.secure) return {};
  const PrivacyTerms terms = PrivacyTerms::For(config, std::nullopt);
  std::vector<std::string_view> seen = {"names"};
  if (!terms.sums_reports && !terms.withholds_report)
    seen.emplace_back("each client's examples and metrics");
  if (terms.sums_reports && terms.needs_examples) seen.emplace_back("each update's examples");
  if (terms.sums_reports) seen.emplace_back("which metrics each client has");
  if (!privacy.range && !privacy.IsDifferential())
    seen.emplace_back("how many clients' changes to a tensor have which size");
  std::vector<std::string> lines = {fmt::format(
      "updates are rounded to {} bits and masked, in place of compression.upload, and no sum of "
      "fewer than {} is unmasked. The server still sees: {}",
      privacy.bits, terms.fewest_in_sum, fmt::join(seen, "; "))};
  if (terms.fewest_in_evaluation > 0) {
    lines.push_back(fmt::format("evaluations are secure sums too, of no fewer than {} reports",
                                terms.fewest_in_evaluation));
  }
  if (config.insecure) {
    lines.emplace_back(
        "without TLS round keys are not signed, so this server could pose as a client's "
        "neighbours");
  } else if (config.tls.ca && Exists(config.tls.ca_key)) {
    lines.push_back(
        fmt::format("{} is on this server, which could therefore pose as a client's neighbours; "
                    "keep it elsewhere",
                    config.tls.ca_key.string()));
  } else if (config.tls.enrolment && Exists(config.tls.enrolment->key)) {
    lines.emplace_back("this server enrols devices, so it could pose as a client's neighbours");
  }
  return lines;
}

std::vector<std::string> DescribePrivacy(const JobConfig& config,
                                         const std::vector<TensorSlot>& tensors,
                                         const std::optional<PrivacySpent>& account,
                                         uint32_t round) {
  const PrivacyConfig& privacy = config.privacy;
  std::vector<std::string> lines = DescribeSecureAggregation(config);
  if (!lines.empty()) lines[0].insert(0, "secure aggregation: ");
  if (account) {
    const Forecast forecast = Forecast::Of(config, *account, round);
    lines.push_back(
        fmt::format("differential privacy: {}; epsilon is {} so far, and {} at most after round "
                    "{}, at delta {}",
                    MechanismOf(privacy, *account), RoundedUp(account->epsilon),
                    RoundedUp(forecast.account.epsilon), forecast.last_round, account->delta));
    lines.push_back(fmt::format(
        "outside that guarantee are who takes part, when, and the size of their uploads{}",
        privacy.releases_metrics ? "; and every client's examples and metrics" : ""));
    if (forecast.epsilon_if_watched) {
      lines.push_back(fmt::format(
          "the draw must stay secret, so keep the log, the status and the monitor port private. "
          "Whoever watches the network sees who is drawn, and against them epsilon is {} for a "
          "client that is in all {}",
          RoundedUp(*forecast.epsilon_if_watched),
          Counted(forecast.account.rounds_charged, "round")));
    }
  }
  const auto stays = [](const TensorSlot& slot) {
    return slot.role == Role::kBuffer && !IsFloating(slot.type.dtype());
  };
  if (const auto counter = std::ranges::find_if(tensors, stays);
      privacy.IsOn() && counter != tensors.end()) {
    lines.push_back(fmt::format("integer and boolean buffers, such as {}, keep their values",
                                Quoted(counter->name)));
  }
  return lines;
}

}  // namespace fedpress
