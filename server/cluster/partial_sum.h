#ifndef FEDPRESS_SERVER_CLUSTER_PARTIAL_SUM_H_
#define FEDPRESS_SERVER_CLUSTER_PARTIAL_SUM_H_

#include <cstdint>
#include <set>
#include <stop_token>
#include <string>

#include "server/cluster/root.h"
#include "server/job_parts.h"

namespace fedpress {

// Adds up these clients' spooled updates to `version`, and uploads the result to the root.
// `upload` has its token and its instance.
Status SendPartialSum(const JobParts& parts, uint64_t version, const std::set<std::string>& clients,
                      PartialSum upload, Root& root, const std::stop_token& stop);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CLUSTER_PARTIAL_SUM_H_
