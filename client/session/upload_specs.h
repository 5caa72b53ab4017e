#ifndef FEDPRESS_CLIENT_SESSION_UPLOAD_SPECS_H_
#define FEDPRESS_CLIENT_SESSION_UPLOAD_SPECS_H_

#include <vector>

#include "compression/manifest.h"
#include "proto/federation.pb.h"

namespace fedpress::internal {

// Each tensor's upload codec: the manifest's, with any further settings that the task gives it.
// The server decodes both alike, so a setting that this client does not know is passed over.
inline std::vector<SharedSpec> UploadSpecs(const v1::Task& task, const Manifest& manifest,
                                           const CodecRegistry& registry) {
  std::vector<SharedSpec> specs;
  specs.reserve(manifest.size());
  for (const ManifestEntry& entry : manifest) specs.push_back(entry.upload);
  for (const v1::UploadSpec& offered : task.upload_specs()) {
    const Result<CodecSpec> parsed = ParseCodecSpec(offered.spec(), registry);
    if (!parsed.ok()) continue;
    const SharedSpec spec = Shared(*parsed);
    // A download may have brought another manifest since the task was made.
    const std::string stated = ForManifest(*spec).text;
    for (const uint32_t position : offered.tensors()) {
      if (position < specs.size() && specs[position]->text == stated) specs[position] = spec;
    }
  }
  return specs;
}

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_UPLOAD_SPECS_H_
