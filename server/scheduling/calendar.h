#ifndef FEDPRESS_SERVER_SCHEDULING_CALENDAR_H_
#define FEDPRESS_SERVER_SCHEDULING_CALENDAR_H_

#include <chrono>
#include <cstddef>
#include <utility>
#include <vector>

#include "server/system/clock.h"

namespace fedpress {

// How many sleeping devices are due when. It names none of them, and its slots are the wider the
// further off they are, so it has about a hundred numbers for a fleet of any size.
//
// A device is booked into the first slot that has room at the wanted rate. So a crowd that comes
// all at once is spread evenly from the first device on, with no need to know its size. Not
// thread-safe.
class Calendar {
 public:
  // It begins where the one before it ends.
  struct Slot {
    Time end;
    double devices = 0;
  };

  struct Demand {
    double per_second = 1;    // The check-ins that are wanted.
    Milliseconds soonest{1};  // The shortest absence, and the narrowest slot.
    Milliseconds latest{1};
  };

  Calendar() = default;
  // The slots must be in order. The first begins at `begin`.
  Calendar(Time begin, std::vector<Slot> slots) : now_(begin), slots_(std::move(slots)) {}

  // Forgets those who were due by `now`, and returns how many they are. The rest go by this time.
  double Advance(Time now);

  // Compares those who come with those who were due, over about the last `memory` of the latter.
  void NoteDue(double devices, double memory);
  void NoteArrival(double memory);

  // Chooses a time for one device, and adds it. `lot` is random in [0, 1).
  Time Book(const Demand& demand, Milliseconds at_least, double lot);
  void Add(Time at, Milliseconds narrowest);
  void Cancel(Time at);

  // Those who are booked, less the share that has lately failed to come.
  double sleepers() const { return booked_ * turnout(); }
  // Whether a device may be due before `until`, or was after `since`.
  bool ExpectsAnyone(Time since, Time until) const;
  const std::vector<Slot>& slots() const { return slots_; }

 private:
  double turnout() const;
  Time BeginOf(size_t slot) const { return slot == 0 ? now_ : slots_[slot - 1].end; }
  Time::duration WidthAt(Time begin, Milliseconds narrowest) const;
  void Extend(Milliseconds narrowest);
  void Split(Milliseconds narrowest);

  Time now_;
  std::vector<Slot> slots_;
  double booked_ = 0;
  Time last_due_ = Time::min();
  double were_due_ = 0;
  double have_come_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SCHEDULING_CALENDAR_H_
