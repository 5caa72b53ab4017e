// Who trains in one round, and when it closes. It sees no socket, disk or clock: time is an
// argument. Not thread-safe.

#ifndef FEDPRESS_SERVER_SCHEDULING_ROUND_H_
#define FEDPRESS_SERVER_SCHEDULING_ROUND_H_

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "server/system/clock.h"

namespace fedpress {

struct RoundRules {
  size_t clients_per_round = 1;
  size_t min_clients = 1;
  Milliseconds timeout = std::chrono::minutes(10);  // Counted from the first task.
  std::optional<Milliseconds> grace;                // Counted from reaching min_clients.
  Milliseconds lease = std::chrono::minutes(1);     // How long a silent client keeps its place.
  size_t extra_places = 0;  // Tasks beyond clients_per_round, against stragglers.

  // The draw waits for this many clients or this long, whichever is set and comes first.
  size_t min_waiting = 0;
  std::optional<Milliseconds> wait;

  // In a larger fleet no client waits in a long poll. None is sent away for more than
  // `max_absence`.
  size_t max_waiting = 1000;
  Milliseconds max_absence = std::chrono::days(7);
  Milliseconds min_gap{0};  // From the end of a round with a client's update to its next task.

  // Every client that is wanted gets a place, and only the timeout closes the round.
  bool takes_all = false;

  // On a relay: the root grants the places and closes the round, and updates are provisional.
  bool is_relayed = false;

  // A client that has delivered waits until the round is over, as in secure aggregation.
  bool holds_clients = false;

  // If not 0, tasks last this many further rounds, and `concurrency` of them are out at a time.
  uint32_t max_staleness = 0;
  size_t concurrency = 0;

  bool IsAsynchronous() const { return max_staleness > 0; }
  size_t Places() const {
    return IsAsynchronous() ? concurrency : clients_per_round + extra_places;
  }
};

// What a client is told of its update.
enum class Verdict : uint8_t { kAccepted, kProvisional, kTooLate, kDuplicate, kOutdated, kLetGo };

// On an update whose round is over. `counted` is the client's update in that round, if it has one.
inline Verdict VerdictFromHistory(std::optional<uint64_t> counted, uint64_t update_id) {
  if (!counted) return Verdict::kTooLate;
  return *counted == update_id ? Verdict::kAccepted : Verdict::kDuplicate;
}

// A client that had a task, and has no update in the round.
struct Absence {
  std::string name;
  std::string outcome;  // "late", "gave back", "refused", "damaged" or "dropped out".
  std::string reason;
};

// A round has clients_per_round places. A task holds one until it ends, its lease lapses or the
// round's time runs out. A task that has lost its place may still deliver while the round is open.
class Round {
 public:
  // How long a client that gave its task back waits for another. It may well fail the same way
  // again, so others go first; but a round that needs every client must not wait for ever.
  static constexpr Milliseconds kRestAfterRelease = std::chrono::seconds(2);

  // What would become of an update.
  enum class Disposition : uint8_t {
    kWanted,
    kUndecided,    // It depends on an update that is being stored; ask again.
    kAccepted,     // This very update is in the round.
    kProvisional,  // It is, as long as the relay that has it lives.
    kDuplicate,    // Another from the same client is.
    kTooLate,
  };

  explicit Round(RoundRules rules) : rules_(rules) {}

  const RoundRules& rules() const { return rules_; }

  // Takes over the tasks that are out, for asynchronous rounds.
  void Continue(const Round& previous, Time now);

  // Starts the round's time, if no task has yet.
  void Start(Time now);
  // Counts it from now, if it has started.
  void Restart(Time now);

  // Gives the client a task if it holds a place or one is free.
  bool Offer(const std::string& client, Time now);

  // A sign of life from a client with a task, which may date from before a restart.
  void Renew(const std::string& client, Time now);
  void Release(const std::string& client, Time now);

  Disposition DispositionOf(const std::string& client, uint64_t update_id) const;

  // Storing takes time, so acceptance has two steps, between which the round cannot be folded.
  // BeginStoring needs the disposition kWanted.
  void BeginStoring(const std::string& client) { storing_.insert(client); }
  void AbortStoring(const std::string& client) { storing_.erase(client); }
  void Accept(const std::string& client, uint64_t update_id, Time now);

  // For updates that relays hold. Withdrawing one may open the round again.
  void AcceptProvisionally(const std::string& client, uint64_t update_id, Time now);
  void Withdraw(const std::string& client);

  // Forgets the client's update and frees its place, unless the round has closed.
  bool LetGo(const std::string& client);

  // What a relay has of the round's places.
  struct Loan {
    size_t least = 0;  // Those in use.
    size_t most = 0;
    size_t tasks_out = 0;
    size_t ahead = 0;  // Beyond `most`, for clients yet to come. It gets few unless many are free.
  };
  // Returns how many it may have, in place of what it had.
  size_t Lend(uint64_t relay, Loan loan, Time now);
  // On a relay: its places, those of its updates included.
  void SetQuota(size_t places) { quota_ = places; }

  // Applies the deadlines that have passed.
  void Tick(Time now);
  void Close() { closed_ = true; }
  void CloseAt(size_t updates, Time now);  // If its rules have not closed it before.

  size_t free_places() const;
  bool has_free_place() const { return !closed_ && free_places() > 0; }
  bool closed() const { return closed_; }
  bool is_storing() const { return !storing_.empty(); }
  bool ready_to_fold() const { return closed_ && storing_.empty(); }
  size_t updates() const { return accepted_.size(); }
  size_t tasks_out() const;
  size_t places_held() const { return leases_.size(); }
  std::optional<Time> started() const { return started_; }
  Milliseconds TimeLeft(Time now) const;

  // Says what became of a client's update, unless one of its updates is accepted.
  void NoteAbsence(Absence absence);

  // In order of name. A task that is still out counts as late.
  std::vector<Absence> absences() const;

  bool overdue() const { return overdue_; }
  bool HasTask(const std::string& client) const {
    return leases_.contains(client) || displaced_.contains(client);
  }
  bool HasUpdateOf(const std::string& client) const { return accepted_.contains(client); }

  // Whether the client's update is, or would be, held by a relay.
  bool IsProvisional(const std::string& client) const {
    return rules_.is_relayed || provisional_.contains(client);
  }

  // The clients whose updates are here, and not with a relay.
  std::vector<std::string> Spooled() const;

  // In plain words, for example "2 more updates: 1 client is training, 1 place is free".
  std::string WaitingFor() const;

 private:
  bool EndsItsTasks() const { return closed_ && !rules_.IsAsynchronous(); }
  void CloseIfDue(Time now);

  RoundRules rules_;
  std::map<std::string, Time> leases_;  // Those who hold a place, and until when.
  std::map<std::string, Absence> absences_;
  std::map<std::string, Time> displaced_;  // The same for those whose place the deadline freed.
  std::map<std::string, Time> resting_;
  std::set<std::string> storing_;
  std::map<std::string, uint64_t> accepted_;
  std::set<std::string> provisional_;
  std::map<uint64_t, Loan> loans_;  // By relay; `most` is what it has.
  size_t quota_ = 0;
  size_t closes_at_ = SIZE_MAX;
  std::optional<Time> started_;
  Time deadline_ = Time::max();
  Time grace_ends_ = Time::max();
  bool overdue_ = false;
  bool closed_ = false;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SCHEDULING_ROUND_H_
