// A download, of a task's model or of the published one, as transports ask for it and send it.

#ifndef FEDPRESS_SERVER_API_DOWNLOAD_H_
#define FEDPRESS_SERVER_API_DOWNLOAD_H_

#include <memory>
#include <optional>
#include <vector>

#include "server/publishing/model_source.h"
#include "server/telemetry/telemetry.h"
#include "server/transfer/served_model.h"

namespace fedpress {

struct PublishedRequest {
  uint64_t version = 0;
  std::vector<WantedTensor> tensors;
  uint32_t held_chunks = 0;  // Of the first.
};

struct DownloadRequest {
  std::vector<uint32_t> frozen_tensors;
  uint64_t resume_stream_id = 0;
  uint64_t resume_chunks = 0;
  uint32_t held_frozen_chunks = 0;
  double held_drift = 0;
  std::optional<PublishedRequest> published;  // In place of all that.
};

struct Download {
  // The parts of the next frame, counted as traffic; none at the end.
  std::vector<Mapping> NextFrame();

  uint64_t edition = 0;
  std::shared_ptr<const Terms> terms;  // Null for a published model.
  bool cancelled = false;
  uint64_t skipped_chunks = 0;
  uint64_t total_bytes = 0;
  double drift = 0;  // The client's, once it has this.
  bool is_too_far_off = false;
  DownloadPlan plan;
  std::optional<FrameStream> from_start;  // If it resumes: the frames with the skipped chunks.
  Telemetry* telemetry = nullptr;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_API_DOWNLOAD_H_
