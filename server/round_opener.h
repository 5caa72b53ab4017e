#ifndef FEDPRESS_SERVER_ROUND_OPENER_H_
#define FEDPRESS_SERVER_ROUND_OPENER_H_

#include <deque>
#include <memory>
#include <mutex>

#include "server/job_parts.h"
#include "server/privacy/participation.h"
#include "server/served_version.h"

namespace fedpress {

// Serves the store's head, and opens in the lobby what the job has next, with the updates that are
// already spooled for it. For the thread that runs the job, except for served().
class RoundOpener {
 public:
  // `parts` must outlive this.
  explicit RoundOpener(const JobParts& parts) : parts_(parts) {}

  // At the start, and after the head has changed in any way but by a round or its evaluation.
  Status Recover();

  // Adds the patch to a round's commit, and returns the edition that it makes.
  Edition Patch(PreparedCommit& next) const;

  // Once that commit is current.
  void Advance(Edition edition);

  // Opens an evaluation on clients if that is due, and else the next round, unless the job is
  // finished. Neither is admitted. An update that the disk has damaged is dropped.
  Status OpenNext() { return Open(/*resumes=*/false); }

  // On a relay, once the store has the root's head: opens what the root has open.
  Status Follow(bool is_evaluation, bool is_finished);

  bool evaluation_is_due() const { return evaluation_is_due_; }
  const Participation& participation() const { return participation_; }
  std::shared_ptr<ServedVersion> served() const;

 private:
  // One committed round, as far as stale updates need it.
  struct PastRound {
    uint32_t round;
    uint64_t base_version;
    std::vector<Participant> participants;
  };

  Edition OrPlain(Result<Edition> edition, const Commit& commit, const MappedModel& master) const;
  Status Open(bool resumes);
  Status OpenRound(bool on_clients, bool is_finished, bool resumes);
  Status ApplyPrivacy(bool resumes, Lobby::Opening& opening) const;
  void Serve(bool evaluation);
  Result<std::vector<Participant>> CheckSpool(uint64_t version, std::vector<Absence>& lost) const;
  void NoteVanished(const Lobby::Opening& opening, std::vector<Absence>& lost) const;
  std::map<uint64_t, Lobby::Tasks> EarlierTasks() const;

  const JobParts& parts_;
  Edition edition_;
  Participation participation_;
  std::deque<PastRound> past_;  // The last max_staleness, oldest first.
  bool evaluation_is_due_ = false;

  mutable std::mutex served_mutex_;
  std::shared_ptr<ServedVersion> served_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_ROUND_OPENER_H_
