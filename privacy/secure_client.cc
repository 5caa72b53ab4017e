#include "privacy/secure_client.h"

#include <algorithm>
#include <set>

#include "core/errors.h"
#include "privacy/neighbourhood.h"
#include "privacy/ring.h"

namespace fedpress {
namespace {

bool MayFollow(SecureStep last, SecureStep next) {
  switch (next) {
    case SecureStep::SHARES:
      return last == SecureStep::KEYS;
    case SecureStep::SIZES:
      return last == SecureStep::SHARES;
    case SecureStep::REVEAL_SIZES:
      return last == SecureStep::SIZES;
    case SecureStep::UPDATE:
      return last >= SecureStep::SHARES && last < SecureStep::UPDATE;
    case SecureStep::REVEAL_UPDATE:
      return last == SecureStep::UPDATE;
    default:
      return false;
  }
}

}  // namespace

Result<std::string> SecureClient::Advertise() const {
  PublicKeys keys{share_key_.public_key()};
  if (!settings_.terms.empty()) keys.MarkAsBindingTerms();
  for (size_t sum = 0; sum < kSums; ++sum)
    keys.sums.at(sum) = {ExchangeKey(secrets_.at(sum).pair).public_key(),
                         Commitment(secrets_.at(sum).own_seed)};
  return SignRoundKeys(keys, settings_.occasion, settings_.certificates, settings_.sign);
}

size_t SecureClient::unbound_neighbours() const {
  return static_cast<size_t>(std::ranges::count_if(
      neighbours_, [](const auto& neighbour) { return !neighbour.second.keys.BindsTerms(); }));
}

Result<std::string> SecureClient::Answer(ByteView prompt, std::span<const TensorView> update) {
  const Result<schema::PromptT> parsed = Parsed<schema::PromptT>(prompt);
  schema::AnswerT answer;
  const Status taken = parsed.ok() ? Take(*parsed, update, answer) : parsed.status();
  step_ = taken.ok() ? parsed->step : SecureStep::DONE;
  if (!taken.ok())
    return FailedPrecondition("the client has left the secure round: {}", taken.message());
  return step_ == SecureStep::UPDATE ? "" : Serialized(answer);
}

Status SecureClient::Take(const schema::PromptT& prompt, std::span<const TensorView> update,
                          schema::AnswerT& answer) {
  if (!MayFollow(step_, prompt.step))
    return InvalidArgument("the server asks for a step twice, or out of turn");
  if (prompt.step == SecureStep::SHARES) {
    RETURN_IF_ERROR(MeetNeighbours(prompt));
    DealShares(answer.notes);
    return {};
  }
  if (step_ == SecureStep::SHARES) RETURN_IF_ERROR(TakeShares(prompt.notes));
  if (prompt.step == SecureStep::UPDATE) {
    grid_ = Grid::Of(grid_.accord, prompt.ranges, prompt.rotated.get());
    if (prompt.reports) reports_ = *prompt.reports;
    return MakeMasks(SumAt(prompt.step));
  }
  if (prompt.step != SecureStep::SIZES)
    return Reveal(SumAt(prompt.step), prompt.survivors, answer.notes);

  if (settings_.withholds_sizes)
    return InvalidArgument("the server asks for the sizes of an update that has no noise yet");
  RETURN_IF_ERROR(MakeMasks(SumAt(prompt.step)));
  std::vector<uint32_t> marks = SizeMarks(update);
  masks_.AddTo(0, marks);
  const int bits = SizeRingBits(grid_.accord.cohort());
  answer.masked.resize(kernels::PackedBytes(marks.size(), bits));
  PackRing(marks, bits, std::as_writable_bytes(std::span(answer.masked)));
  return {};
}

Status SecureClient::MeetNeighbours(const schema::PromptT& prompt) {
  const uint32_t cohort = prompt.accord ? prompt.accord->cohort() : 0;
  if (cohort < 2 || cohort > kLargestSecureCohort || prompt.position >= cohort)
    return InvalidArgument("expected a cohort of 2 to {}, got {}", kLargestSecureCohort, cohort);
  if (FewestInSum(cohort) < settings_.min_cohort) {
    return InvalidArgument("its sum could have as few as {} updates, and min_cohort is {}",
                           FewestInSum(cohort), settings_.min_cohort);
  }
  if (FewestInSum(cohort) < settings_.fewest_in_sum) {
    has_other_terms_ = true;
    return InvalidArgument("its sum could have as few as {} updates, and its task promised {}",
                           FewestInSum(cohort), settings_.fewest_in_sum);
  }
  grid_.accord = *prompt.accord;
  position_ = prompt.position;
  const Neighbourhood neighbourhood(cohort);
  threshold_ = neighbourhood.threshold();
  std::vector<uint32_t> expected = neighbourhood.Of(position_);
  std::erase(expected, position_);
  if (!std::ranges::equal(prompt.notes, expected, {}, &schema::NoteT::position))
    return InvalidArgument("the server names other neighbours than the client's place has");

  const bool checks_identity = settings_.sign != nullptr;
  const auto authorities = CertificateChain::FromPem(settings_.peer_authorities);
  if (authorities.empty() && !settings_.peer_authorities.empty())
    return CheckCertificate(
        {settings_.peer_authorities, "ca, which must vouch for the neighbours,"});
  std::set<std::string> subjects;
  if (checks_identity) subjects.insert(CertificateChain::FromPem(settings_.certificates).Subject());
  for (const auto& note : prompt.notes) {
    ASSIGN_OR_RETURN(const SignedKeys peer,
                     SignedKeys::Open(AsBytes(note->bytes), settings_.occasion));
    if (checks_identity) {
      if (peer.chain.empty()) return InvalidArgument("a neighbour's keys are not signed");
      const std::string subject = peer.chain.Subject();
      if (!peer.chain.IsClientOf(authorities) || peer.chain.HasUnit(kAdminUnit) ||
          peer.chain.HasUnit(kRelayUnit))
        return InvalidArgument("its neighbour {} is no client of an authority in peer_ca", subject);
      if (!subjects.insert(subject).second)
        return InvalidArgument("{} is in the cohort twice", subject);
    }
    ASSIGN_OR_RETURN(const Secret channel, share_key_.Agree(peer.keys.shares));
    neighbours_.emplace(note->position, Neighbour{peer.keys, channel});
  }
  return {};
}

// The terms go in here, and not into the masks themselves, which the server must be able to remake
// whether or not it knows of terms. No mask comes off without the shares that this key seals.
Secret SecureClient::ChannelKey(uint32_t from, uint32_t to) const {
  const Neighbour& neighbour = neighbours_.at(from == position_ ? to : from);
  std::string context(AsText(BytesOf(grid_.accord)));
  if (neighbour.keys.BindsTerms()) context += settings_.terms;
  return Derive(neighbour.channel, fmt::format("shares from {} to {}", from, to), AsBytes(context));
}

void SecureClient::DealShares(Notes& notes) {
  const std::vector<uint32_t> holders = Neighbourhood(grid_.accord.cohort()).Of(position_);
  std::vector<Shares> dealt(holders.size());
  for (size_t sum = 0; sum < kSums; ++sum) {
    const std::vector<Share> pair = Split(secrets_.at(sum).pair, threshold_, holders);
    const std::vector<Share> own_seed = Split(secrets_.at(sum).own_seed, threshold_, holders);
    for (size_t i = 0; i < holders.size(); ++i) dealt[i].at(sum) = {pair[i], own_seed[i]};
  }
  for (size_t i = 0; i < holders.size(); ++i) {
    if (holders[i] == position_) {
      held_[position_] = dealt[i];
    } else {
      AddNote(holders[i], AsBytes(Seal(ChannelKey(position_, holders[i]), BytesOf(dealt[i]))),
              notes);
    }
  }
}

// A neighbour whose shares do not open still gets its mask, which it expects; but it does not
// count.
Status SecureClient::TakeShares(const Notes& notes) {
  for (const auto& note : notes) {
    const auto neighbour = neighbours_.find(note->position);
    if (neighbour == neighbours_.end()) return InvalidArgument("it got shares from no neighbour");
    neighbour->second.has_shared = true;
    if (Shares shares;
        Open(ChannelKey(note->position, position_), AsBytes(note->bytes), MutableBytesOf(shares)))
      held_[note->position] = shares;
  }
  has_other_terms_ = held_.size() <= notes.size();  // Some did not open.
  if (held_.size() >= threshold_) return {};
  return InvalidArgument("only {} clients have dealt it shares{}, and it needs {}", held_.size(),
                         has_other_terms_ ? " on the terms that it was given" : "", threshold_);
}

Status SecureClient::MakeMasks(size_t sum) {
  masks_ = Masks(MaskContext(grid_, reports()));
  masks_.AddOwn(secrets_.at(sum).own_seed);
  const ExchangeKey key(secrets_.at(sum).pair);
  for (const auto& [position, neighbour] : neighbours_) {
    if (!neighbour.has_shared) continue;
    ASSIGN_OR_RETURN(const Secret agreed, key.Agree(neighbour.keys.sums.at(sum).pair));
    masks_.AddPair(agreed, position_, position);
  }
  return {};
}

// Of each client it gives one kind of share, and MayFollow sees that it is asked once.
Status SecureClient::Reveal(size_t sum, const std::vector<uint32_t>& survivors,
                            Notes& notes) const {
  const std::set<uint32_t> in_sum(survivors.begin(), survivors.end());
  const auto count = static_cast<size_t>(std::ranges::count_if(
      in_sum, [this](uint32_t position) { return held_.contains(position); }));
  if (!in_sum.contains(position_) || count < threshold_)
    return InvalidArgument("the server asks to unmask {} updates, and it needs {} with its own",
                           count, threshold_);
  for (const auto& [position, shares] : held_)
    AddNote(position, in_sum.contains(position) ? shares.at(sum).own_seed : shares.at(sum).pair,
            notes);
  return {};
}

}  // namespace fedpress
