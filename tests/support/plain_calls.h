// The protocol's calls made straight to a job, for a model of one tensor and no codec.

#ifndef FEDPRESS_TESTS_SUPPORT_PLAIN_CALLS_H_
#define FEDPRESS_TESTS_SUPPORT_PLAIN_CALLS_H_

#include <string>
#include <vector>

#include "server/host/job.h"

namespace fedpress {

inline constexpr int64_t kPlainModelSize = kChunkElements + 10;

Model ZeroModel();

std::string PlainRecord(uint32_t tensor, uint32_t index, const std::vector<float>& values);
std::string FirstChunk(float value);
std::string LastChunk(float value);
std::vector<std::string> PlainUpdate(float value);  // Its frames.

Result<CheckInAnswer> CheckIn(Job& server, const Caller& caller, Milliseconds patience);

// Waits for a task, and returns the caller with its token.
Caller TaskFor(Job& server, const std::string& name, Offer* offer = nullptr);

Result<Download> Fetch(Job& server, const Caller& caller, DownloadRequest request = {});

// Repeats the upload while the server is unavailable.
Result<Verdict> Send(Job& server, const Caller& caller, const std::vector<std::string>& frames,
                     const UploadRequest& request);
// The same after a download, which tells the manifest.
Result<Verdict> Deliver(Job& server, const Caller& caller, const std::vector<std::string>& frames,
                        const Report& report = {.examples = 1}, uint64_t update_id = 1);

}  // namespace fedpress

#endif  // FEDPRESS_TESTS_SUPPORT_PLAIN_CALLS_H_
