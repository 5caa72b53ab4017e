// Which of a job's models is the published one.

#ifndef FEDPRESS_SERVER_PUBLISHING_CHOICE_H_
#define FEDPRESS_SERVER_PUBLISHING_CHOICE_H_

#include <optional>

#include "server/config/job_config.h"
#include "server/storage/published_folder.h"
#include "server/storage/snapshot.h"

namespace fedpress {

// Unless its file says otherwise, a job publishes its newest model; but none if it was begun by a
// version that could not, since an upgrade must not hand out what its owner has not expected.
PublishPolicy PolicyOf(const PublishConfig& config, const JobRecord& job);

// The model that a fetch gets now, given what was published last. Without one, it fails with
// kNotFound and words for the client.
Result<Checkpoint> ChoosePublished(const PublishConfig& config, const JobRecord& job,
                                   const Checkpoints& checkpoints, bool is_finished,
                                   const PublishedRecord& last);

// That model's round, from the state folder alone.
Result<std::optional<uint32_t>> PublishedRound(const JobConfig& config, const Snapshot& snapshot);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_PUBLISHING_CHOICE_H_
