#include "privacy/secure_server.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <memory>
#include <utility>

#include "core/crypto.h"
#include "core/entropy.h"
#include "core/errors.h"
#include "privacy/exact_sums.h"
#include "privacy/ring.h"

namespace fedpress {
namespace {

// A member that masks no report would leave its neighbours' masks in the sum, so all must take
// part.
std::unique_ptr<schema::ReportLayoutT> LayOutReports(std::vector<SecureServer::Member>& members) {
  std::vector<std::vector<std::string>> offered;
  for (SecureServer::Member& member : members) {
    if (!member.metrics) return nullptr;
    offered.push_back(*std::move(member.metrics));
  }
  auto layout = std::make_unique<schema::ReportLayoutT>();
  layout->metrics = CommonMetrics(offered);
  return layout;
}

size_t ReportWordsIn(const schema::AttemptT& attempt) {
  return attempt.reports ? ReportWordCount(attempt.reports->metrics.size()) : 0;
}

}  // namespace

Result<std::time_t> SecureServer::CheckKeys(ByteView keys, const Occasion& occasion,
                                            const std::string& fingerprint) {
  ASSIGN_OR_RETURN(const SignedKeys opened, SignedKeys::Open(keys, occasion));
  if (fingerprint != (opened.chain.empty() ? "" : Sha256(opened.chain.Der().front())))
    return InvalidArgument(
        "round keys must be signed with the certificate that the client connects with");
  const ExchangeKey trial(RandomSecret());
  for (const PublicKeys::OfSum& sum : opened.keys.sums)
    RETURN_IF_ERROR(trial.Agree(sum.pair).status());
  RETURN_IF_ERROR(trial.Agree(opened.keys.shares).status());
  if (opened.chain.empty()) return std::numeric_limits<std::time_t>::max();
  if (const std::time_t expires = opened.chain.Expires(); expires > std::time(nullptr))
    return expires;
  return Unauthenticated("the certificate of the round keys has expired");
}

SecureServer::SecureServer(std::vector<Member> members, const Settings& settings)
    : inboxes_(members.size()) {
  std::ranges::shuffle(members, EntropyGenerator());
  const bool rotates =
      settings.rotation_span > 0 && std::ranges::all_of(members, [](const Member& member) {
        return SignedKeys::Rotates(AsBytes(member.keys));
      });
  std::vector<uint64_t> weights;
  for (Member& member : members) {
    schema::SeatT& seat = *state_.seats.emplace_back(std::make_unique<schema::SeatT>());
    seat.name = std::move(member.name);
    seat.keys = ToOctets(AsBytes(member.keys));
    seat.weight =
        weights.emplace_back(std::clamp<uint64_t>(member.examples, 1, settings.weight_cap));
    seat.is_alive = true;
  }
  state_.accord = std::make_unique<schema::Accord>(
      MakeAccord(settings.attempt, std::move(weights), settings.weight_cap, settings.bits,
                 settings.noise_stddev / settings.range.value_or(1)));
  state_.has_room_for_noise = settings.noise_stddev > 0;
  state_.reports = LayOutReports(members);
  state_.masked_tallies.resize(settings.tallies + ReportWordsIn(state_));
  if (rotates) {
    state_.rotated =
        std::make_unique<schema::RotatedGrid>(settings.range.value(), settings.rotation_span);
  } else if (settings.range) {
    state_.ranges = {*settings.range};
  } else {
    size_marks_.resize(SizeMarkCount(settings.tensors));
  }
  Index();
}

Result<SecureServer> SecureServer::Restore(ByteView saved) {
  SecureServer server;
  ASSIGN_OR_RETURN(server.state_, Parsed<schema::AttemptT>(saved));
  const schema::AttemptT& state = server.state_;
  if (!state.accord || state.accord->cohort() != state.seats.size() ||
      state.masked_tallies.size() < Tallies::kCodes + ReportWordsIn(state))
    return DataLoss("it is not a whole attempt");
  RETURN_IF_ERROR(server.grid().Check(1));
  server.step_ = SecureStep::REVEAL_UPDATE;
  server.Index();
  return server;
}

void SecureServer::Index() {
  neighbourhood_ = Neighbourhood(cohort());
  revealed_.resize(cohort());
  for (uint32_t position = 0; position < cohort(); ++position) {
    positions_[seat(position).name] = position;
    alive_ += seat(position).is_alive ? 1 : 0;
  }
}

std::optional<uint32_t> SecureServer::PositionOf(const std::string& name) const {
  const auto found = positions_.find(name);
  return found != positions_.end() ? std::optional(found->second) : std::nullopt;
}

bool SecureServer::HasEnough() const {
  if (awaited() == 0 || !IsRevealing()) return awaited() == 0;
  for (uint32_t position = 0; position < cohort(); ++position) {
    if (seat(position).has_shared && revealed_[position].size() < neighbourhood_.threshold())
      return false;
  }
  return true;
}

std::string SecureServer::Prompt(uint32_t position) const {
  schema::PromptT prompt;
  prompt.step = step_;
  prompt.accord = std::make_unique<schema::Accord>(*state_.accord);
  prompt.position = position;
  for (const uint32_t peer : neighbourhood_.Of(position)) {
    if (step_ == SecureStep::SHARES && peer != position)
      AddNote(peer, AsBytes(seat(peer).keys), prompt.notes);
    if (IsRevealing() && seat(peer).is_alive) prompt.survivors.push_back(peer);
  }
  if (step_ != SecureStep::SHARES && !inboxes_.empty()) {
    for (const auto& [sender, sealed] : inboxes_[position])
      AddNote(sender, AsBytes(sealed), prompt.notes);
  }
  if (step_ == SecureStep::UPDATE) {
    prompt.ranges = state_.ranges;
    if (state_.rotated) prompt.rotated = std::make_unique<schema::RotatedGrid>(*state_.rotated);
    if (state_.reports) prompt.reports = std::make_unique<schema::ReportLayoutT>(*state_.reports);
  }
  return Serialized(prompt);
}

Status SecureServer::Take(uint32_t position, ByteView answer) {
  ASSIGN_OR_RETURN(const auto parsed, Parsed<schema::AnswerT>(answer));
  if (step_ == SecureStep::SHARES) {
    RETURN_IF_ERROR(TakeShares(position, parsed.notes));
  } else if (step_ == SecureStep::SIZES) {
    RETURN_IF_ERROR(TakeSizes(AsBytes(parsed.masked)));
  } else {
    RETURN_IF_ERROR(IsRevealing() ? TakeRevealed(position, parsed.notes)
                                  : InvalidArgument("expected an upload"));
  }
  answered_.insert(position);
  return {};
}

Status SecureServer::TakeShares(uint32_t position, const Notes& notes) {
  constexpr size_t kMostSealedBytes = 256;
  std::vector<uint32_t> expected = neighbourhood_.Of(position);
  std::erase(expected, position);
  if (!std::ranges::equal(notes, expected, {}, &schema::NoteT::position) ||
      std::ranges::any_of(notes,
                          [](const auto& note) { return note->bytes.size() > kMostSealedBytes; })) {
    return InvalidArgument("expected sealed shares for each of {} neighbours", expected.size());
  }
  for (const auto& note : notes) inboxes_[note->position][position] = note->bytes;
  state_.seats[position]->has_shared = true;
  return {};
}

Status SecureServer::TakeSizes(ByteView masked) {
  std::vector<uint32_t> marks(size_marks_.size());
  const int bits = SizeRingBits(cohort());
  if (masked.size() != kernels::PackedBytes(marks.size(), bits))
    return InvalidArgument("expected {} bytes of sizes, got {}",
                           kernels::PackedBytes(marks.size(), bits), masked.size());
  UnpackRing(masked, bits, marks);
  std::ranges::transform(size_marks_, marks, size_marks_.begin(), std::plus());
  return {};
}

Status SecureServer::TakeUpdate(uint32_t position, std::span<const uint32_t> masked_tallies) {
  if (masked_tallies.size() != state_.masked_tallies.size())
    return InvalidArgument("expected {} tallies, got {}", state_.masked_tallies.size(),
                           masked_tallies.size());
  AddTallies(state_.masked_tallies, masked_tallies);
  answered_.insert(position);
  return {};
}

Status SecureServer::TakeRevealed(uint32_t position, const Notes& notes) {
  const std::vector<uint32_t> peers = neighbourhood_.Of(position);
  for (const auto& note : notes) {
    if (!std::ranges::binary_search(peers, note->position) || note->bytes.size() != sizeof(Share))
      return InvalidArgument("expected shares of the client's neighbours");
  }
  for (const auto& note : notes) {
    std::map<uint32_t, Share>& shares = revealed_[note->position];
    if (shares.size() < neighbourhood_.threshold())
      std::ranges::copy(AsBytes(note->bytes), shares[position].begin());
  }
  return {};
}

Status SecureServer::Advance() {
  const bool had_shares = step_ != SecureStep::SHARES;
  const Status done = IsRevealing() ? Unmask() : DropSilent();
  if (done.ok() && step_ == SecureStep::REVEAL_SIZES) {
    masks_.SubtractFrom(0, size_marks_);
    for (uint32_t& count : size_marks_) count &= (1U << SizeRingBits(cohort())) - 1;
    state_.ranges = RangesFromSizeMarks(size_marks_);
  }
  step_ = !had_shares && !grid().ranges.empty()
              ? SecureStep::UPDATE
              : static_cast<SecureStep>(static_cast<int>(step_) + 1);
  if (!done.ok()) step_ = SecureStep::DONE;
  if (had_shares) inboxes_.clear();
  answered_.clear();
  revealed_.assign(cohort(), {});
  return done;
}

Status SecureServer::DropSilent() {
  alive_ = answered_.size();
  if (alive_ < FewestInSum(cohort()))
    return FailedPrecondition("{} of its {} clients are left, and it needs {}", alive_, cohort(),
                              FewestInSum(cohort()));
  for (uint32_t position = 0; position < cohort(); ++position)
    state_.seats[position]->is_alive = answered_.contains(position);
  for (uint32_t position = 0; position < cohort(); ++position) {
    const auto left = std::ranges::count_if(neighbourhood_.Of(position),
                                            [this](uint32_t peer) { return seat(peer).is_alive; });
    if (seat(position).has_shared && left < neighbourhood_.threshold())
      return FailedPrecondition("too few neighbours of {} are left", seat(position).name);
  }
  return {};
}

// The sum has each survivor's own mask, and its pair masks with those who dropped out.
Status SecureServer::Unmask() {
  const size_t sum = SumAt(step_);
  std::vector<PublicKeys::OfSum> keys;
  for (const auto& seat : state_.seats) {
    ASSIGN_OR_RETURN(const PublicKeys all, SignedKeys::Peek(AsBytes(seat->keys)));
    keys.push_back(all.sums.at(sum));
  }
  masks_ = Masks(
      MaskContext(grid(), step_ == SecureStep::REVEAL_UPDATE ? state_.reports.get() : nullptr));
  for (uint32_t position = 0; position < cohort(); ++position) {
    const schema::SeatT& owner = seat(position);
    if (!owner.has_shared) continue;
    if (revealed_[position].size() < neighbourhood_.threshold()) {
      return FailedPrecondition("{} clients have revealed their shares, and it needs {}",
                                revealed_[position].size(), neighbourhood_.threshold());
    }
    const Secret secret = Recombine(revealed_[position]);
    const ExchangeKey key(secret);
    if (owner.is_alive ? Commitment(secret) != keys[position].own_seed
                       : key.public_key() != keys[position].pair) {
      return FailedPrecondition("the shares of {} do not give its secret", owner.name);
    }
    if (owner.is_alive) {
      masks_.AddOwn(secret);
      continue;
    }
    for (const uint32_t peer : neighbourhood_.Of(position)) {
      if (!seat(peer).is_alive) continue;
      ASSIGN_OR_RETURN(const Secret agreed, key.Agree(keys[peer].pair));
      masks_.AddPair(agreed, peer, position);
    }
  }
  return {};
}

std::vector<uint32_t> SecureServer::tally_codes() const {
  std::vector<uint32_t> codes = state_.masked_tallies;
  masks_.SubtractFrom(Masks::kTallyChunk, codes);
  return codes;
}

std::optional<ReportSums> SecureServer::report_sums() const {
  if (!state_.reports) return std::nullopt;
  const std::vector<uint32_t> codes = tally_codes();
  return ReadReportSums(std::span(codes).last(ReportWordsIn(state_)), state_.reports->metrics);
}

}  // namespace fedpress
