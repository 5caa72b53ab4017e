// Shares the open Round between threads, and answers the long polls of clients that wait for a task
// or watch the one that they have. A waiting client costs a map entry and no thread. One that does
// not wait, or that belongs to a large fleet, is told by the Pacer when to come back.

#ifndef FEDPRESS_SERVER_SCHEDULING_SCHEDULER_H_
#define FEDPRESS_SERVER_SCHEDULING_SCHEDULER_H_

#include <array>
#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <stop_token>
#include <string>

#include "core/mutex.h"
#include "fedpress/status.h"
#include "server/scheduling/bars.h"
#include "server/scheduling/pacer.h"
#include "server/scheduling/rests.h"
#include "server/scheduling/roster.h"
#include "server/scheduling/round.h"

namespace fedpress {

// A task is known by the model version that it starts from. Calls about a version whose tasks are
// over find nothing and change nothing. Thread-safe.
class Scheduler {
 public:
  struct Answer {
    enum class Kind : uint8_t { kAskAgain, kTask, kCancelled, kFinished };
    Kind kind = Kind::kAskAgain;
    uint64_t version = 0;
    Milliseconds time_left{0};
    // With kAskAgain: when the client is next wanted, unless it may poll again at once.
    std::optional<Milliseconds> come_back;
  };

  // Called exactly once, under the scheduler's lock, so it must only hand the answer on.
  using Reply = std::function<void(Answer)>;

  struct Poll {
    std::string client;
    Milliseconds patience;
    std::stop_token abandoned;
    Reply reply;
    bool trains = true;
    bool evaluates = false;
    // Set if the client waits at other jobs too: how many of those have an earlier Turn.
    std::optional<size_t> jobs_ahead;
  };

  // Rounds that hold their clients could each get a part of those that their jobs share, and then
  // none would fill. So such clients go to the round with the earliest turn.
  struct Turn {
    auto operator<=>(const Turn&) const = default;

    bool is_empty = true;
    Time since = Time::max();
  };

  using UpdateIds = std::map<std::string, uint64_t>;  // By client.

  // The tasks on one version.
  struct Tasks {
    uint32_t round = 0;   // In which they went out.
    UpdateIds delivered;  // In rounds that are committed.
  };

  struct Opening {
    uint64_t version = 0;
    uint32_t round = 0;
    RoundRules rules;
    bool is_evaluation = false;
    uint64_t seed = 0;                  // For the draw among waiting clients.
    UpdateIds accepted;                 // What the round's spool holds already.
    std::map<uint64_t, Tasks> earlier;  // By version: those that may still deliver.
    std::function<bool(const std::string& client)> is_drawn;  // If empty, all are.
    bool is_closed = false;                                   // With the updates in `accepted`.
    // If training rounds take all who are drawn: how many after this one pass the client over.
    std::function<uint64_t(const std::string& client)> rounds_until_drawn;
    std::optional<uint64_t> spool;  // The version whose spool takes its updates, if not `version`.
  };

  // How a job's devices are paced, whichever round is open.
  struct Pacing {
    RoundRules training;
    size_t evaluators = 0;
    uint64_t seed = 0;
  };

  // What would become of an update, and where it would go.
  struct Placement {
    Round::Disposition disposition = Round::Disposition::kWanted;
    uint64_t spool = 0;
    uint32_t task_round = 0;
    bool is_provisional = false;
    bool is_evaluation = false;
  };

  // What keeps the round from going on.
  struct Trouble {
    static Trouble WithDisk(const Status& why, uint64_t bytes_needed = 0) {
      return {"the state folder: " + why.message(), bytes_needed};
    }

    std::string reason;
    uint64_t bytes_needed = 0;  // If it is the disk.
  };

  struct Presence {
    // kAway was seen lately, and neither waits nor has a task.
    enum class State : uint8_t { kTraining, kDelivered, kWaiting, kAway };
    static constexpr std::array kStateNames = {"training", "delivered", "waiting", "away"};

    std::string client;
    State state = State::kAway;
    Milliseconds silent_for{0};
  };

  // What pacing knows of this server's clients.
  struct Fleet {
    size_t sleeping = 0;     // An estimate of those that were sent away and will come back.
    size_t resting = 0;      // Within selection.min_gap.
    bool is_paced = false;   // They are so many that none may wait in a long poll.
    Milliseconds window{0};  // The time in which each sleeper comes once.
    Milliseconds round{0};   // The length of a round that this is planned for.
    Milliseconds hold{0};    // How long places are kept for sleepers.
    uint64_t check_ins = 0;  // Since the start.
    uint64_t early_check_ins = 0;
  };

  struct Progress {
    bool ready_to_fold = false;
    size_t updates = 0;
    size_t updates_wanted = 0;
    size_t tasks_out = 0;
    size_t places_held = 0;
    size_t population = 0;      // An estimate of this server's clients, sleepers included.
    size_t wanted_clients = 0;  // On a relay: those that could have a task, and ask for one.
    bool is_handing_out = false;

    size_t waiting_clients = 0;
    Fleet fleet;
    std::string waiting_for;
    Milliseconds age{0};  // Since the first task.
    bool overdue = false;
    std::optional<Trouble> trouble;
    bool paused = false;
    std::vector<Absence> absences;  // Filled once the round is ready to fold.
  };

  // `clock` must outlive this. It is woken when a round becomes ready to fold.
  explicit Scheduler(Clock& clock) : clock_(clock), pacer_(clock.Now()) {}

  // For clients.

  void AwaitTask(Poll poll);                                // kTask, kFinished or kAskAgain.
  void AwaitCancellation(uint64_t version, Poll poll);      // kCancelled or kAskAgain.
  bool Renew(uint64_t version, const std::string& client);  // False if the task is cancelled.
  void Release(uint64_t version, const std::string& client);

  // Nothing, unless the job's rounds hold their clients.
  std::optional<Turn> turn() const;
  // Frees a client that the round holds, unless it has closed. The round's turn then comes last.
  bool LetGo(uint64_t version, const std::string& client);

  // What would become of an update, before its upload begins. Nothing, if its round is history.
  std::optional<Placement> Consider(uint64_t version, const std::string& client,
                                    uint64_t update_id);

  // The same once the update is whole. After kWanted the caller must store it and call EndStoring.
  // This may wait a moment for the next round.
  std::optional<Placement> BeginStoring(uint64_t version, const std::string& client,
                                        uint64_t update_id);
  void EndStoring(const std::string& client, uint64_t update_id, bool stored);
  void NoteAbsence(uint64_t version, Absence absence);

  // Hands out no task and lets no upload begin until Admit().
  void Hold(uint64_t version, Trouble trouble);
  std::string trouble();

  // A paused job hands out no task, and takes the updates of those that are out.
  void SetPaused(bool paused);

  // In order of name. Of a large fleet, only those that were seen last.
  std::vector<Presence> Present();
  Fleet fleet() const;

  // For relays' updates and places; see Round. Nothing, if `version` is not the open one.
  std::optional<Round::Disposition> Claim(uint64_t version, const std::string& client,
                                          uint64_t update_id);
  void Withdraw(const std::vector<std::string>& clients);
  // Sets places aside, in place of all that the relay had, and returns how many.
  size_t Reserve(uint64_t version, uint64_t relay, size_t places);
  // The places that it may hand out now. Before Admit() there are none, and its reservation stays.
  std::optional<size_t> Lend(uint64_t version, uint64_t relay, Round::Loan loan);
  void SetQuota(uint64_t version, size_t places);
  // The clients of the job's other servers and, on a relay, what the root has as Fleet::round.
  void SetElsewhere(size_t population, std::optional<Milliseconds> round = std::nullopt);
  Rests::Batch RestsFrom(uint64_t position, size_t most) const;
  Bars::Batch BarsFrom(uint64_t list_id, uint64_t position, size_t most) const;

  // For the thread that runs the job.

  // Before the first round. `memory` is an earlier run's, from `age` ago.
  void SetPacing(Pacing pacing, const Pacer::Memory& memory = {}, Milliseconds age = {});
  Pacer::Memory RememberPacing() const;

  // Until its rest ends, a client gets no train task, and no update of it is taken.
  void Rest(std::span<const Rests::Rest> rests);
  // The same until a round; see Bars. A client that is barred for good, and has nothing else to do,
  // is told that the job is finished.
  void Bar(uint64_t list_id, std::span<const Bars::Bar> bars);

  // Until Admit(), the round hands out no task, takes no update, and its time does not run.
  void Open(Opening opening);
  void Admit();

  // For a simulation, which knows all clients and when each will deliver. The first gives the
  // positions of those that may have a task, in the order of the draw.
  std::vector<size_t> DrawAmong(std::span<const std::string> clients) const;
  void CloseAt(size_t updates);

  // Applies the deadlines that have passed.
  Progress Tick();

  // The clients whose updates the round on `version` has stored itself.
  std::vector<std::string> Spooled(uint64_t version);

  // Cancels all tasks, and returns once no update is being stored.
  void Abandon();

  // Lets no update be stored until Admit(), and returns once none is being.
  void Suspend();

  // From now on clients are told that the job is finished.
  void Finish();

  // Whether every client that was seen lately has been told that the job is finished.
  bool EveryoneKnowsOfFinish();

  // Answers every poll, now and from now on, so that the transport can shut down.
  void Dismiss();

 private:
  struct Waiter : Poll {
    Time until;
    uint64_t version = 0;  // Of a watcher's task.
    Time came_at;
    bool is_drawn = true;
    bool stays = true;   // It goes on waiting from poll to poll. Otherwise it is a sleeper.
    bool is_due = true;  // It has not come before the time that it was told.
    Time rests_until;
    uint32_t first_round = 0;

    Pacer::Device device() const { return {client, trains, evaluates}; }
  };

  bool IsLive(uint64_t version, const std::string& client) const FEDPRESS_REQUIRES(mutex_);
  bool IsHandingOut() const FEDPRESS_REQUIRES(mutex_) {
    return is_drawing_ && !trouble_ && !paused_ && !dismissed_;
  }
  bool IsWanted(const Waiter& waiter, Time now) const FEDPRESS_REQUIRES(mutex_) {
    return waiter.is_drawn && (is_evaluation_ ? waiter.evaluates
                                              : waiter.trains && now >= waiter.rests_until &&
                                                    number_ >= waiter.first_round);
  }
  bool MayEvaluate(const Waiter& waiter) const FEDPRESS_REQUIRES(mutex_) {
    return waiter.evaluates && pacing_.evaluators > 0;
  }
  // Whether it could have a task, if there were a place.
  bool IsDemand(const Waiter& waiter, Time now) const FEDPRESS_REQUIRES(mutex_);
  bool MayTakePlace(const Waiter& waiter, Time now) const FEDPRESS_REQUIRES(mutex_);
  // From when the round may hold this client, for all that its other jobs care.
  Time MayHoldFrom(const Waiter& waiter) const FEDPRESS_REQUIRES(mutex_);
  void NotePlaceTaken(const Waiter& waiter) FEDPRESS_REQUIRES(mutex_);
  Milliseconds ComeBack(const Waiter& waiter, Time now) FEDPRESS_REQUIRES(mutex_);
  Milliseconds ComeBackForDraw(const Waiter& waiter, Time now) FEDPRESS_REQUIRES(mutex_);
  Fleet DescribeFleet() const FEDPRESS_REQUIRES(mutex_);
  std::string WaitingFor() const FEDPRESS_REQUIRES(mutex_);

  // Reads the clock, and brings the rests and the pacer up to it.
  Time Advance() FEDPRESS_REQUIRES(mutex_);
  void NoteSeen(const std::string& client, Time now) FEDPRESS_REQUIRES(mutex_);
  void TimeFreePlaces(Time now) FEDPRESS_REQUIRES(mutex_);
  void ForgetSilentClients(Time now) FEDPRESS_REQUIRES(mutex_);
  bool HasClients(Time now) const FEDPRESS_REQUIRES(mutex_);
  std::optional<Placement> PlacementOf(uint64_t version, const std::string& client,
                                       uint64_t update_id) const FEDPRESS_REQUIRES(mutex_);
  size_t CountDemand(Time now) FEDPRESS_REQUIRES(mutex_);
  void DrawIfDue(Time now) FEDPRESS_REQUIRES(mutex_);
  bool TryToAnswerCheckIn(const Waiter& waiter, Time now) FEDPRESS_REQUIRES(mutex_);
  bool TryToAnswerWatcher(const Waiter& waiter, Time now) FEDPRESS_REQUIRES(mutex_);
  bool IsOver(const Waiter& waiter, Time now) const FEDPRESS_REQUIRES(mutex_) {
    return now >= waiter.until || dismissed_ || waiter.abandoned.stop_requested();
  }
  void AnswerAllThatCanBe() FEDPRESS_REQUIRES(mutex_);

  Clock& clock_;

  mutable Mutex mutex_;
  std::condition_variable changed_;
  uint64_t version_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  uint32_t number_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  uint64_t spool_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  std::function<bool(const std::string&)> is_drawn_ FEDPRESS_GUARDED_BY(mutex_);
  std::function<uint64_t(const std::string&)> rounds_until_drawn_ FEDPRESS_GUARDED_BY(mutex_);
  std::map<uint64_t, Tasks> tasks_
      FEDPRESS_GUARDED_BY(mutex_);  // By version, the open round's too.
  Round round_ FEDPRESS_GUARDED_BY(mutex_){RoundRules()};
  bool is_evaluation_ FEDPRESS_GUARDED_BY(mutex_) = false;
  uint64_t seed_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  std::optional<Time> admitted_at_ FEDPRESS_GUARDED_BY(mutex_);
  bool is_drawing_ FEDPRESS_GUARDED_BY(mutex_) = false;
  std::optional<Trouble> trouble_ FEDPRESS_GUARDED_BY(mutex_);
  bool paused_ FEDPRESS_GUARDED_BY(mutex_) = false;
  bool finished_ FEDPRESS_GUARDED_BY(mutex_) = false;
  bool dismissed_ FEDPRESS_GUARDED_BY(mutex_) = false;
  bool was_ready_ FEDPRESS_GUARDED_BY(mutex_) = false;  // So that the clock is woken only once.
  std::multimap<uint64_t, Waiter> check_ins_
      FEDPRESS_GUARDED_BY(mutex_);  // In the order of the draw.
  std::list<Waiter> watchers_ FEDPRESS_GUARDED_BY(mutex_);
  Roster seen_ FEDPRESS_GUARDED_BY(mutex_);
  // On a relay: the clients that were sent away only for want of a place, and when.
  std::map<std::string, Time> sent_away_ FEDPRESS_GUARDED_BY(mutex_);

  Pacing pacing_ FEDPRESS_GUARDED_BY(mutex_);
  Pacer pacer_ FEDPRESS_GUARDED_BY(mutex_);
  Rests rests_ FEDPRESS_GUARDED_BY(mutex_);
  Bars bars_ FEDPRESS_GUARDED_BY(mutex_);
  std::optional<Time> free_since_ FEDPRESS_GUARDED_BY(mutex_);      // While places are to be had.
  std::optional<Time> fillable_since_ FEDPRESS_GUARDED_BY(mutex_);  // And clients for them.
  Time turn_since_ FEDPRESS_GUARDED_BY(mutex_);
  Time last_check_in_ FEDPRESS_GUARDED_BY(mutex_);
  uint64_t check_in_count_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  uint64_t early_count_ FEDPRESS_GUARDED_BY(mutex_) = 0;

  // Clients that wait would take every place the moment that it is free. So each place that one of
  // them takes earns the sleepers theirs, in proportion to the numbers of both.
  double owed_to_sleepers_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  size_t wanted_waiters_ FEDPRESS_GUARDED_BY(mutex_) = 0;
  std::set<std::string> busy_waiters_ FEDPRESS_GUARDED_BY(mutex_);  // Gone from the poll to a task.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SCHEDULING_SCHEDULER_H_
