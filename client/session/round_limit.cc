#include "client/session/round_limit.h"

#include <algorithm>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress::internal {
namespace {

constexpr const char* kRoundsMark = "rounds";

}  // namespace

RoundLimit::RoundLimit(const ClientOptions& options, const StateFolder& folder)
    : options_(options), folder_(folder) {
  if (options.max_rounds && !folder.enabled() && options.log) {
    options.log(LogLevel::kWarning,
                "without a state_dir, max_rounds counts from zero each time the app starts");
  }
}

Result<uint64_t> RoundLimit::ReadCount() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> marks, folder_.Marks(kRoundsMark));
  uint64_t used = counted_;
  for (const std::string& mark : marks) {
    const auto count = ParseWhole<uint32_t>(mark);
    if (!count) {
      return DataLoss("expected a number in the name of {} in {}", Quoted("marks/rounds-" + mark),
                      ToUtf8(options_.state_dir));
    }
    used = std::max<uint64_t>(used, *count);
  }
  return used;
}

Result<bool> RoundLimit::IsReached() const {
  if (!options_.max_rounds) return false;
  ASSIGN_OR_RETURN(const uint64_t used, Within(ReadCount(), "max_rounds cannot be kept"));
  return used >= *options_.max_rounds;
}

Status RoundLimit::Increment() {
  ASSIGN_OR_RETURN(const uint64_t used, ReadCount());
  RETURN_IF_ERROR(folder_.SetMark(kRoundsMark, std::to_string(used + 1)));
  counted_ = used + 1;
  return {};
}

Status RoundLimit::CountUpdate() {
  ASSIGN_OR_RETURN(const bool is_at_limit, IsReached());
  if (is_at_limit) return Refusal();
  Status counted = Within(Increment(), "the round cannot be counted towards max_rounds");
  if (counted.ok() || options_.max_rounds) return counted;
  if (options_.log) options_.log(LogLevel::kWarning, counted.message());
  return {};
}

Status RoundLimit::Refusal() const {
  return FailedPrecondition(
      "the client has reached its max_rounds of {}, and takes no further part",
      options_.max_rounds.value());
}

}  // namespace fedpress::internal
