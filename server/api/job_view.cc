#include "server/api/job_view.h"

#include <filesystem>
#include <system_error>

#include "core/errors.h"

namespace fedpress {

MetricFamilies JobView::CollectMetrics() const {
  Readings readings{driver_.status(), clients(), 0, relays_.count(), scheduler_.fleet()};
  const uint64_t version = round()->version;
  for (const uint64_t spool : {version, SideVersion(version)}) {
    const Result<std::vector<Path>> files = store_.SpooledFiles(spool);
    for (const Path& file : files.ok() ? *files : std::vector<Path>()) {
      std::error_code gone;
      if (const uint64_t bytes = file_size(file, gone); !gone) readings.spool_bytes += bytes;
    }
  }
  return telemetry_.instruments().Collect(readings);
}

Result<CodecUsage::Entry> JobView::MainUsage() const {
  CodecUsage::Entry usage = downloads_.usage().MostUsed();
  if (usage.terms != nullptr) return usage;
  ASSIGN_OR_RETURN(usage.terms,
                   downloads_.TermsFor(Capabilities::Full(config_.registry).Serialize(),
                                       /*is_evaluation=*/false));
  return usage;
}

}  // namespace fedpress
