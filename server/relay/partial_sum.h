#ifndef FEDPRESS_SERVER_RELAY_PARTIAL_SUM_H_
#define FEDPRESS_SERVER_RELAY_PARTIAL_SUM_H_

#include <cstdint>
#include <set>
#include <stop_token>
#include <string>

#include "core/thread_pool.h"
#include "server/config/job_config.h"
#include "server/relay/root.h"
#include "server/storage/store.h"

namespace fedpress {

// Adds up these clients' spooled updates to `version`.
Result<MappedModel> AddUpUpdates(const JobConfig& config, const Store& store, ThreadPool& pool,
                                 uint64_t version, const std::set<std::string>& clients);

// Uploads such a sum to the root. `upload` has its token and its instance.
Status SendPartialSum(const MappedModel& sum, const std::vector<TensorSlot>& slots,
                      PartialSum upload, Root& root, const std::stop_token& stop);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_RELAY_PARTIAL_SUM_H_
