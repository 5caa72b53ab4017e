#include "server/scheduling/pacer.h"

#include <algorithm>
#include <cmath>

#include "core/hash.h"

namespace fedpress {
namespace {

using namespace std::chrono_literals;

constexpr std::array kLanes = {Pacer::Lane::kTrainers, Pacer::Lane::kEvaluators};

Milliseconds FromSeconds(double seconds) {
  return std::chrono::round<Milliseconds>(std::chrono::duration<double>(seconds));
}

}  // namespace

void Pacer::Configure(const RoundRules& training, size_t evaluators, uint64_t seed) {
  rules_ = training;
  evaluators_ = evaluators;
  seed_ = seed;
}

Pacer::Memory Pacer::Remember() const {
  Memory memory{tempo_.median()};
  for (size_t lane = 0; lane < calendars_.size(); ++lane) {
    for (const auto& [end, devices] : calendars_[lane].slots())
      memory.lanes[lane].push_back({std::chrono::ceil<Milliseconds>(end - now_), devices});
  }
  return memory;
}

// Those who were due while no server ran have not failed to come.
void Pacer::Restore(const Memory& memory, Milliseconds age) {
  if (memory.round) tempo_.Resume(*memory.round);
  for (size_t lane = 0; lane < calendars_.size(); ++lane) {
    std::vector<Calendar::Slot> slots;
    for (const auto& [end, devices] : memory.lanes[lane])
      slots.push_back({now_ - age + end, devices});
    calendars_[lane] = Calendar(now_ - age, std::move(slots));
    calendars_[lane].Advance(now_);
  }
}

void Pacer::Advance(Time now, size_t waiting, bool is_running) {
  waiting_ = static_cast<double>(waiting);
  // A job that nobody has come to says nothing about how long its rounds take.
  if (waiting > 0 || sleepers() > 0 || elsewhere_ > 0) tempo_.Pass(now - now_, is_running);
  now_ = now;
  for (const Lane lane : kLanes)
    CalendarOf(lane).NoteDue(CalendarOf(lane).Advance(now), TurnoutMemory(lane));
}

bool Pacer::IsCrowded(Lane lane) const {
  const double needed =
      kCheckInsPerPlace * std::max(PlacesIn(lane), static_cast<double>(rules_.Places()));
  const double room = static_cast<double>(std::max(rules_.max_waiting, rules_.min_waiting));
  const double others = lane == Lane::kEvaluators ? waiting_ : 0;
  return std::round(DevicesIn(lane) + others) > std::max(room, needed);
}

bool Pacer::Arrive(const Device& device, bool stays) {
  const uint64_t id = IdOf(device);
  const std::optional<Time> at = appointments_.Find(id);
  // A device's clock may run a little fast.
  const bool is_early = at && now_ + window() / 256 + Milliseconds(1) < *at;
  if (is_early && stays) {
    Cancel(device);
  } else if (is_early) {
    appointments_.NoteEarly(id);
  } else if (at || !stays) {
    appointments_.Erase(id);
    CalendarOf(device.lane()).NoteArrival(TurnoutMemory(device.lane()));
  }
  return stays || !is_early;
}

Milliseconds Pacer::SendAway(const Device& device, Milliseconds at_least) {
  const std::optional<Time> at = appointments_.Find(IdOf(device));
  if (at && *at > now_ + at_least) return std::chrono::ceil<Milliseconds>(*at - now_);
  Cancel(device);
  const Lane lane = device.lane();
  return Promise(device, CalendarOf(lane).Book(DemandIn(lane), at_least, DrawLot()));
}

void Pacer::NoteTask(const Device& device) {
  Cancel(device);
  SendAway(device, tempo_.typical() / 2);
}

Milliseconds Pacer::Expect(const Device& device, Milliseconds at_least, Milliseconds spread) {
  Cancel(device);
  const Calendar::Demand demand = DemandIn(device.lane());
  if (at_least + spread > demand.latest) at_least = spread = demand.latest / 2;
  const Time at = now_ + at_least + FromSeconds(Seconds(spread) * DrawLot());
  CalendarOf(device.lane()).Add(at, demand.soonest);
  return Promise(device, at);
}

double Pacer::SleepersFor(bool is_evaluation) const {
  const double trainers = CalendarOf(Lane::kTrainers).sleepers();
  if (!is_evaluation) return trainers;
  return trainers * share_that_evaluates_ + CalendarOf(Lane::kEvaluators).sleepers();
}

bool Pacer::ExpectsAnyone(bool is_evaluation, Time::duration within) const {
  const auto expects = [&](Lane lane) {
    return CalendarOf(lane).ExpectsAnyone(now_ - hold() / 4, now_ + within);
  };
  return expects(Lane::kTrainers) || (is_evaluation && expects(Lane::kEvaluators));
}

// Either the round needs every device, or those that were due have failed to come. The latter takes
// long enough to rule out chance, which in a small cohort is several rounds.
bool Pacer::TakesAnyone(const Device& device, size_t places, Time::duration free_for) const {
  constexpr double kArrivalsToBeSure = 16;
  const double rounds = 1 + kArrivalsToBeSure / (kCheckInsPerPlace * PlacesIn(device.lane()));
  return std::round(DevicesIn(device.lane())) <= static_cast<double>(places) ||
         Seconds(free_for) > rounds * Seconds(tempo_.typical());
}

size_t Pacer::sleepers() const {
  return static_cast<size_t>(std::lround(calendars_[0].sleepers() + calendars_[1].sleepers()));
}

Milliseconds Pacer::window() const {
  const Calendar::Demand demand = DemandIn(Lane::kTrainers);
  const double seconds = CalendarOf(Lane::kTrainers).sleepers() / demand.per_second;
  return FromSeconds(std::min(seconds, Seconds(demand.latest)));
}

uint64_t Pacer::IdOf(const Device& device) const {
  return Hash64(device.name, seed_ + static_cast<uint64_t>(device.lane()));
}

double Pacer::PlacesIn(Lane lane) const {
  const size_t places =
      lane == Lane::kTrainers ? rules_.clients_per_round + rules_.extra_places : evaluators_;
  return static_cast<double>(std::max<size_t>(places, 1));
}

// Those that wait, or that use other servers, are taken to train.
double Pacer::DevicesIn(Lane lane) const {
  return CalendarOf(lane).sleepers() + (lane == Lane::kTrainers ? waiting_ + elsewhere_ : 0);
}

// Two rounds' worth, and enough in a small cohort that chance does not pass for a loss of devices.
double Pacer::TurnoutMemory(Lane lane) const {
  return std::max(100.0, 2 * kCheckInsPerPlace * PlacesIn(lane));
}

Calendar::Demand Pacer::DemandIn(Lane lane) const {
  const double share = (CalendarOf(lane).sleepers() + 1) / (DevicesIn(lane) + 1);
  const Milliseconds soonest = std::max(round() / 4, tempo_.median() ? 0ms : 1000ms);
  return {.per_second = kCheckInsPerPlace * PlacesIn(lane) * share / Seconds(round()),
          .soonest = std::min(soonest, rules_.max_absence / 2),
          .latest = rules_.max_absence};
}

void Pacer::Cancel(const Device& device) {
  const std::optional<Time> at = appointments_.Find(IdOf(device));
  if (at && *at > now_) CalendarOf(device.lane()).Cancel(*at);
  appointments_.Erase(IdOf(device));
}

Milliseconds Pacer::Promise(const Device& device, Time at) {
  constexpr double kTrainersRemembered = 1000;
  if (device.trains) {
    trainers_seen_ = std::min(trainers_seen_ + 1, kTrainersRemembered);
    share_that_evaluates_ += ((device.evaluates ? 1 : 0) - share_that_evaluates_) / trainers_seen_;
  }
  appointments_.Set(IdOf(device), at, now_);
  return std::chrono::ceil<Milliseconds>(at - now_);
}

double Pacer::DrawLot() {
  return static_cast<double>(RandomBits(seed_, lots_drawn_++) >> 11) * 0x1p-53;
}

}  // namespace fedpress
