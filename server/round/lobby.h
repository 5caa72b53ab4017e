// Where clients wait: the open Round, shared between threads, with the long polls that hang on it.
// A waiting client costs a list entry and no thread.

#ifndef FEDPRESS_SERVER_ROUND_LOBBY_H_
#define FEDPRESS_SERVER_ROUND_LOBBY_H_

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>

#include "server/round/round.h"

namespace fedpress {

// A round is known by the model version that it starts from. Calls about any other version than
// the open round's find nothing and change nothing. Thread-safe.
class Lobby {
 public:
  struct Answer {
    enum class Kind : uint8_t { kAskAgain, kTask, kCancelled, kFinished };
    Kind kind = Kind::kAskAgain;
    uint64_t version = 0;
    Milliseconds time_left{0};
  };

  // Called exactly once, under the lobby's lock, so it must only hand the answer on.
  using Reply = std::function<void(Answer)>;

  struct Poll {
    std::string client;
    Milliseconds patience;
    std::stop_token abandoned;
    Reply reply;
  };

  // Why the disk took no update.
  struct Trouble {
    std::string reason;
    uint64_t bytes_needed = 0;
  };

  struct Progress {
    bool ready_to_fold = false;
    size_t updates = 0;
    size_t waiting_clients = 0;
    std::string waiting_for;
    Milliseconds age{0};  // Since the first task.
    bool overdue = false;
    std::optional<Trouble> trouble;
    bool paused = false;
    std::vector<Absence> absences;  // Filled once the round is ready to fold.
  };

  Lobby(RoundRules rules, std::function<Time()> clock)
      : rules_(rules), clock_(std::move(clock)), round_(rules) {}

  // For clients.

  void AwaitTask(Poll poll);                                // kTask, kFinished or kAskAgain.
  void AwaitCancellation(uint64_t version, Poll poll);      // kCancelled or kAskAgain.
  bool Renew(uint64_t version, const std::string& client);  // False if the task is cancelled.
  void Release(uint64_t version, const std::string& client);

  std::optional<Round::Standing> StandingOf(uint64_t version, const std::string& client,
                                            uint64_t update_id);

  // The same; but after kWelcome the caller must store the update and call EndStoring.
  std::optional<Round::Standing> BeginStoring(uint64_t version, const std::string& client,
                                              uint64_t update_id);
  void EndStoring(const std::string& client, uint64_t update_id, bool stored);
  void NoteAbsence(uint64_t version, Absence absence);

  // Hands out no task and lets no upload begin until Admit().
  void Hold(uint64_t version, Trouble trouble);
  std::string trouble();

  // A paused job hands out no task, and takes the updates of those that are out.
  void SetPaused(bool paused);

  // For the thread that runs the job.

  // Starts a round with the updates that an earlier process accepted. It hands out no task and
  // takes no update until Admit().
  void Open(uint64_t version, const std::map<std::string, uint64_t>& accepted);
  void Admit();

  // Applies deadlines, after waiting up to `patience` for the round to be ready to fold.
  Progress Tick(Milliseconds patience);

  // From now on clients are told that the job is finished.
  void Finish();

  // Whether every client that was seen lately has been told.
  bool EveryoneKnowsOfFinish();

  // Answers every poll, now and from now on, so that the transport can shut down.
  void Dismiss();

 private:
  struct Waiter : Poll {
    Time until;
    Time since;
  };

  struct Presence {
    Time last_seen;
    std::optional<Time> in_line_since;  // Kept from one poll to the next.
  };

  bool IsCurrent(uint64_t version) const { return version != 0 && version == version_; }
  bool IsOpen(uint64_t version) const { return IsCurrent(version) && !round_.closed(); }
  std::optional<Round::Standing> Standing(uint64_t version, const std::string& client,
                                          uint64_t update_id) const;
  bool TryToAnswerSeeker(const Waiter& waiter, Time now);
  bool TryToAnswerWatcher(const Waiter& waiter, Time now);
  bool TryToSendAway(const Waiter& waiter, Time now);
  void AnswerAllThatCanBe();

  const RoundRules rules_;
  const std::function<Time()> clock_;

  std::mutex mutex_;
  std::condition_variable foldable_;
  uint64_t version_ = 0;
  Round round_;
  bool admitting_ = false;
  std::optional<Trouble> trouble_;
  bool paused_ = false;
  bool finished_ = false;
  bool dismissed_ = false;
  std::list<Waiter> seekers_;  // In order of arrival.
  std::list<Waiter> watchers_;
  std::map<std::string, Presence> seen_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ROUND_LOBBY_H_
