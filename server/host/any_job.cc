#include "server/host/any_job.h"

#include <algorithm>
#include <map>
#include <random>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/errors.h"
#include "core/hash.h"

namespace fedpress {
namespace {

// While a client waits at one job, it would miss a new job, and its time to come back to another.
constexpr Milliseconds kLongestPollAtMany = std::chrono::seconds(5);

// Gathers the jobs' answers to one check-in. It replies with a task at once, and otherwise when the
// last job has answered.
class Inquiry {
 public:
  Inquiry(size_t jobs, const std::stop_token& abandoned, AnyJobReply reply)
      : pending_(jobs),
        reply_(std::move(reply)),
        on_abandoned_(abandoned, [this] { over_.request_stop(); }) {}

  std::stop_token over() const { return over_.get_token(); }

  // True for the first job that draws the client. Its other polls then end.
  bool Claim() { return over_.request_stop(); }

  void Take(const JobHandle& job, const std::string& name, const Result<CheckInAnswer>& answer) {
    const bool is_task = answer.ok() && std::holds_alternative<Offer>(*answer);
    MutexLock lock(mutex_);
    if (!is_task) Note(name, answer);
    if (--pending_ > 0 && !is_task) return;
    const AnyJobReply reply = std::exchange(reply_, nullptr);
    const Result<CheckInAnswer> outcome = is_task ? answer : Summary();
    lock.Unlock();
    if (reply) reply(is_task ? job : nullptr, outcome);
  }

 private:
  void Note(const std::string& name, const Result<CheckInAnswer>& answer)
      FEDPRESS_REQUIRES(mutex_) {
    const StatusCode code = answer.status().code();
    if (answer.ok() && std::holds_alternative<JobFinished>(*answer)) {
      has_finished_job_ = true;
    } else if (answer.ok()) {
      const NoTaskYet& wait = std::get<NoTaskYet>(*answer);
      (wait.is_paced ? paced_ : unpaced_).push_back(Now() + wait.come_back_after);
    } else if (code == StatusCode::kFailedPrecondition) {
      misfits_.push_back(fmt::format("{}: {}", name, answer.status().message()));
    } else {
      trouble_ = answer.status();
    }
  }

  Result<CheckInAnswer> Summary() const FEDPRESS_REQUIRES(mutex_) {
    if (!paced_.empty() || !unpaced_.empty()) {
      Time soonest = Time::max();
      for (const std::vector<Time>* times : {&paced_, &unpaced_}) {
        for (const Time time : *times) soonest = std::min(soonest, time);
      }
      const auto pause = std::chrono::ceil<Milliseconds>(soonest - Now());
      return CheckInAnswer(NoTaskYet{std::max(pause, Milliseconds(0)), unpaced_.empty()});
    }
    if (!trouble_.ok()) return trouble_;
    if (has_finished_job_) return CheckInAnswer(JobFinished{});
    return FailedPrecondition("the client fits none of the server's jobs. {}",
                              fmt::join(misfits_, "; "));
  }

  static Time Now() { return std::chrono::steady_clock::now(); }

  Mutex mutex_;
  size_t pending_ FEDPRESS_GUARDED_BY(mutex_);
  AnyJobReply reply_ FEDPRESS_GUARDED_BY(mutex_);
  std::vector<Time> paced_ FEDPRESS_GUARDED_BY(mutex_);  // When the jobs want the client back.
  std::vector<Time> unpaced_ FEDPRESS_GUARDED_BY(mutex_);
  std::vector<std::string> misfits_ FEDPRESS_GUARDED_BY(mutex_);
  Status trouble_ FEDPRESS_GUARDED_BY(mutex_);
  bool has_finished_job_ FEDPRESS_GUARDED_BY(mutex_) = false;
  std::stop_source over_;
  std::stop_callback<std::function<void()>> on_abandoned_;
};

// By job: how many of the others have an earlier turn. Ties go by id, alike for every client.
std::map<uint64_t, size_t> JobsAhead(const std::vector<JobTable::Entry>& entries) {
  std::set<std::pair<Scheduler::Turn, uint64_t>> turns;
  for (const JobTable::Entry& entry : entries) {
    const auto turn = entry.job != nullptr ? entry.job->api().clients.turn() : std::nullopt;
    if (turn) turns.emplace(*turn, entry.id);
  }
  std::map<uint64_t, size_t> ahead;
  for (const auto& [turn, id] : turns) ahead.emplace(id, ahead.size());
  return ahead;
}

}  // namespace

bool RunsAnotherJob(const JobTable& jobs, const JobHandle& job) {
  return std::ranges::any_of(jobs.List(), [&](const JobTable::Entry& entry) {
    return entry.job != job && entry.State() == "running";
  });
}

void CheckInAtAnyJob(const JobTable& jobs, const Caller& caller, const std::set<uint64_t>& declined,
                     Milliseconds patience, const std::stop_token& abandoned, AnyJobReply reply) {
  std::vector<JobTable::Entry> entries = jobs.List();
  std::erase_if(entries, [&](const JobTable::Entry& entry) {
    const Eligibility* rules =
        entry.job != nullptr ? &entry.job->api().config.eligibility : entry.eligibility.get();
    return rules != nullptr && !rules->CheckMember(caller.name, caller.verified).ok();
  });
  if (entries.empty())
    return reply(nullptr, PermissionDenied("no job of the server lets {} join", caller.name));
  // No job should always be the first to get a client that several want.
  std::ranges::shuffle(entries, std::minstd_rand(static_cast<uint32_t>(RandomId())));

  std::map<uint64_t, size_t> ahead = JobsAhead(entries);
  const auto inquiry = std::make_shared<Inquiry>(entries.size(), abandoned, std::move(reply));
  for (const JobTable::Entry& entry : entries) {
    const auto take = [inquiry, job = entry.job,
                       name = entry.name](const Result<CheckInAnswer>& answer) {
      inquiry->Take(job, name, answer);
    };
    if (declined.contains(entry.id)) {
      take(FailedPrecondition("the client has declined it"));
    } else if (entry.elsewhere == JobTable::Elsewhere::kEnded) {
      take(CheckInAnswer(JobFinished{}));
    } else if (entry.job == nullptr) {
      take(entry.absence);
    } else {
      entry.job->api().clients.CheckIn(
          caller, std::min(patience, kLongestPollAtMany), inquiry->over(), take,
          OtherJobs{[inquiry] { return inquiry->Claim(); }, ahead[entry.id]});
    }
  }
}

}  // namespace fedpress
