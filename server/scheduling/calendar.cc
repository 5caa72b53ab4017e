#include "server/scheduling/calendar.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <tuple>

namespace fedpress {
namespace {

// A slot is this share of its distance wide when it is made, and is halved at twice that.
constexpr int kDistancePerWidth = 4;

// A slot before the last gets more devices only below this share of the wanted rate. Otherwise each
// wobble of that rate would give some devices a short cut.
constexpr double kTopUpBelow = 0.75;

// So many devices count as having come on time, so that the first few decide nothing.
constexpr double kBenefitOfDoubt = 10;

constexpr double kNobody = 1e-6;

}  // namespace

double Calendar::Advance(Time now) {
  if (now <= now_) return 0;
  double due = 0;
  size_t past = 0;
  for (; past < slots_.size() && BeginOf(past) < now; ++past) {
    Slot& slot = slots_[past];
    const Time until = std::min(now, slot.end);
    const double share = Seconds(until - BeginOf(past)) / Seconds(slot.end - BeginOf(past));
    if (slot.devices > kNobody) last_due_ = until;
    due += share * slot.devices;
    slot.devices -= share * slot.devices;
    if (slot.end > now) break;
  }
  slots_.erase(slots_.begin(), slots_.begin() + static_cast<ptrdiff_t>(past));
  now_ = now;
  booked_ = 0;
  for (const Slot& slot : slots_) booked_ += slot.devices;
  return due;
}

void Calendar::NoteDue(double devices, double memory) {
  const double kept = std::exp(-devices / memory);
  were_due_ = were_due_ * kept + memory * (1 - kept);
  have_come_ *= kept;
}

// A crowd of newcomers must not hide for long that others have gone.
void Calendar::NoteArrival(double memory) {
  have_come_ = std::min(have_come_ + 1, were_due_ + memory / 4);
}

double Calendar::turnout() const {
  return std::min(1.0, (have_come_ + kBenefitOfDoubt) / (were_due_ + kBenefitOfDoubt));
}

Time Calendar::Book(const Demand& demand, Milliseconds at_least, double lot) {
  Split(demand.soonest);
  const Time earliest = now_ + std::max(at_least, demand.soonest);
  const Time latest = now_ + demand.latest;
  const size_t last = slots_.size();
  const double share_that_comes = turnout();

  // If the calendar is full, the load has to exceed the demand.
  Time from = std::min(std::max(earliest, now_ + demand.latest / 2), latest);
  Time::duration width = latest - from;
  double room = 0;  // At a low rate, it takes several slots to make room for one device.
  for (size_t slot = 0; BeginOf(slot) < latest; ++slot) {
    if (slot == slots_.size()) Extend(demand.soonest);
    const auto [end, devices] = slots_[slot];
    if (end <= earliest) continue;
    const Time begin = std::max(earliest, BeginOf(slot));
    const Time::duration whole = end - BeginOf(slot);
    const double wanted = demand.per_second * Seconds(whole) * (slot + 1 < last ? kTopUpBelow : 1);
    room = std::max(room, -1.0) +
           (wanted - devices * share_that_comes) * Seconds(end - begin) / Seconds(whole);
    if (room < 0.5) continue;
    if (begin + whole <= latest) std::tie(from, width) = std::pair(begin, whole);
    break;
  }
  const Time at = from + std::chrono::duration_cast<Time::duration>(width * lot);
  Add(at, demand.soonest);
  return at;
}

void Calendar::Add(Time at, Milliseconds narrowest) {
  while (slots_.empty() || slots_.back().end <= at) Extend(narrowest);
  std::ranges::upper_bound(slots_, at, {}, &Slot::end)->devices += 1;
  booked_ += 1;
}

// Halving has spread the device over the slots around its time.
void Calendar::Cancel(Time at) {
  const ptrdiff_t middle = std::ranges::upper_bound(slots_, at, {}, &Slot::end) - slots_.begin();
  double left = 1;
  for (ptrdiff_t step = 0; step <= std::ssize(slots_) && left > kNobody; ++step) {
    for (const ptrdiff_t slot : {middle + step, middle - step - 1}) {
      if (slot < 0 || slot >= std::ssize(slots_)) continue;
      const double taken = std::min(left, slots_[slot].devices);
      slots_[slot].devices -= taken;
      left -= taken;
    }
  }
  booked_ = std::max(0.0, booked_ - (1 - left));
}

bool Calendar::ExpectsAnyone(Time since, Time until) const {
  for (size_t slot = 0; slot < slots_.size() && BeginOf(slot) < until; ++slot) {
    if (slots_[slot].devices > kNobody) return true;
  }
  return last_due_ > since;
}

Time::duration Calendar::WidthAt(Time begin, Milliseconds narrowest) const {
  return std::max<Time::duration>(narrowest, (begin - now_) / kDistancePerWidth);
}

void Calendar::Extend(Milliseconds narrowest) {
  const Time begin = BeginOf(slots_.size());
  slots_.push_back({begin + WidthAt(begin, narrowest)});
}

void Calendar::Split(Milliseconds narrowest) {
  for (size_t slot = 0; slot < slots_.size();) {
    const Time begin = BeginOf(slot);
    const Time::duration half = (slots_[slot].end - begin) / 2;
    if (half < WidthAt(begin, narrowest)) {
      ++slot;
      continue;
    }
    const Slot first{begin + half, slots_[slot].devices /= 2};
    slots_.insert(slots_.begin() + static_cast<ptrdiff_t>(slot), first);
  }
}

}  // namespace fedpress
