#ifndef FEDPRESS_SERVER_HOST_MODEL_EXPORT_H_
#define FEDPRESS_SERVER_HOST_MODEL_EXPORT_H_

#include <optional>
#include <string>

#include "server/config/job_config.h"

namespace fedpress {

// The flags of `fedpress export`.
struct ExportQuery {
  std::optional<uint32_t> round;
  bool best = false;
  std::optional<uint32_t> before_rollback;
  bool trainable = false;
};

struct Exported {
  uint32_t round = 0;
  std::string warning;  // If the state folder is damaged, though not this model.
};

// Writes one of the job's models as a safetensors file. A server may be running on the folder.
Result<Exported> ExportModel(const JobConfig& config, const ExportQuery& query, const Path& output);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_HOST_MODEL_EXPORT_H_
