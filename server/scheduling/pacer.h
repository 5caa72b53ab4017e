#ifndef FEDPRESS_SERVER_SCHEDULING_PACER_H_
#define FEDPRESS_SERVER_SCHEDULING_PACER_H_

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "server/scheduling/appointments.h"
#include "server/scheduling/calendar.h"
#include "server/scheduling/round.h"
#include "server/scheduling/tempo.h"

namespace fedpress {

// Tells devices that do not wait in long polls, the sleepers, when to come back: so that a few come
// for each place of a round, however large the fleet. docs/guides/fleets.md has the reasoning. It
// sees no clock, and all its calls go by the time of the last Advance. Not thread-safe.
class Pacer {
 public:
  // With fewer, places stand empty for longer: for 1 / kCheckInsPerPlace of each round.
  static constexpr size_t kCheckInsPerPlace = 3;

  // Those that only evaluate have a calendar of their own, or a large fleet would crowd them out.
  enum class Lane : uint8_t { kTrainers, kEvaluators };

  struct Device {
    std::string_view name;
    bool trains = true;
    bool evaluates = false;

    Lane lane() const { return trains ? Lane::kTrainers : Lane::kEvaluators; }
  };

  // What is worth keeping over a restart. Without it, new bookings come on top of the old ones.
  struct Memory {
    struct Slot {
      Milliseconds end;  // From when it was taken.
      double devices = 0;
    };

    std::optional<Milliseconds> round;
    std::array<std::vector<Slot>, 2> lanes;
  };

  explicit Pacer(Time now) : now_(now), appointments_(now) {}

  // `evaluators` is how many an evaluation takes. Until this is called, the default rules apply.
  void Configure(const RoundRules& training, size_t evaluators, uint64_t seed);
  Memory Remember() const;
  void Restore(const Memory& memory, Milliseconds age);

  // `waiting` clients are in long polls here, and `is_running` is as for Tempo::Pass.
  void Advance(Time now, size_t waiting, bool is_running);
  Tempo& tempo() { return tempo_; }

  // A root and its relays share the rounds' demand, in proportion to their devices.
  void SetDevicesElsewhere(size_t devices) { elsewhere_ = static_cast<double>(devices); }
  void FollowRoot(Milliseconds round) { roots_round_ = round; }

  // Whether the lane has too many devices for any to wait in a long poll.
  bool IsCrowded(Lane lane) const;

  // Notes a check-in, and returns false if it comes before the device's time. One that `stays` in a
  // long poll is no longer a sleeper.
  bool Arrive(const Device& device, bool stays);
  // Returns how long until the device's time, which it keeps if it has one that is late enough.
  Milliseconds SendAway(const Device& device, Milliseconds at_least);
  // A sleeper's next time is set when it gets a task, so that it is early if it asks right after.
  void NoteTask(const Device& device);
  // For a device whose time is not the pacer's to choose: it comes within `spread` after
  // `at_least`.
  Milliseconds Expect(const Device& device, Milliseconds at_least, Milliseconds spread);

  // Those that such a round could use.
  double SleepersFor(bool is_evaluation) const;
  // Whether one of them is due within this time, or is only a little late.
  bool ExpectsAnyone(bool is_evaluation, Time::duration within) const;
  // Whether a device that is early may have one of those places.
  bool TakesAnyone(const Device& device, size_t places, Time::duration free_for) const;

  size_t sleepers() const;
  Milliseconds round() const { return roots_round_.value_or(tempo_.Expected(rules_.timeout)); }
  // How long places are kept for sleepers. As a rule they fill in two thirds of that.
  Milliseconds hold() const { return tempo_.typical() / 2; }
  // The time in which each sleeper that trains comes once.
  Milliseconds window() const;

 private:
  Calendar& CalendarOf(Lane lane) { return calendars_[static_cast<size_t>(lane)]; }
  const Calendar& CalendarOf(Lane lane) const { return calendars_[static_cast<size_t>(lane)]; }
  uint64_t IdOf(const Device& device) const;
  double PlacesIn(Lane lane) const;
  double DevicesIn(Lane lane) const;
  double TurnoutMemory(Lane lane) const;
  Calendar::Demand DemandIn(Lane lane) const;
  void Cancel(const Device& device);
  Milliseconds Promise(const Device& device, Time at);
  double DrawLot();

  RoundRules rules_;
  size_t evaluators_ = 0;
  uint64_t seed_ = 0;
  uint64_t lots_drawn_ = 0;

  Time now_;
  Tempo tempo_;
  std::optional<Milliseconds> roots_round_;
  double waiting_ = 0;
  double elsewhere_ = 0;
  std::array<Calendar, 2> calendars_;
  Appointments appointments_;
  double trainers_seen_ = 0;
  double share_that_evaluates_ = 0;  // Of the trainers that were sent away lately.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SCHEDULING_PACER_H_
