#ifndef FEDPRESS_SERVER_HOST_ANY_JOB_H_
#define FEDPRESS_SERVER_HOST_ANY_JOB_H_

#include <functional>
#include <set>
#include <stop_token>

#include "server/host/job_table.h"

namespace fedpress {

// `job` is the one whose answer this is, or null if the answer is for all of them.
using AnyJobReply = std::function<void(const JobHandle& job, const Result<CheckInAnswer>&)>;

// Checks the client in at every job that it may join and has not declined. It gets the first task,
// or else the soonest time to come back. Only once all that it fits are finished is it told so.
void CheckInAtAnyJob(const JobTable& jobs, const Caller& caller, const std::set<uint64_t>& declined,
                     Milliseconds patience, const std::stop_token& abandoned, AnyJobReply reply);

bool RunsAnotherJob(const JobTable& jobs, const JobHandle& job);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_ANY_JOB_H_
