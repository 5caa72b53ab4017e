// The protocol's messages into the job's plain types and back, for both doors.

#ifndef FEDPRESS_SERVER_TRANSPORT_FEDERATION_H_
#define FEDPRESS_SERVER_TRANSPORT_FEDERATION_H_

#include <functional>
#include <stop_token>

#include "server/transport/call.h"

namespace fedpress {

// How a unary call waits, and how it ends.
struct Unary {
  Milliseconds patience = Milliseconds::max();  // For a long poll; the job has limits of its own.
  std::stop_token abandoned;
  std::function<void(const Status&)> done;  // Called once, on any thread.
};

// These fill in the response. It, the call and the request must last until the call is done.
void Handle(Call& call, const v1::CheckInRequest& request, v1::CheckInResponse& response,
            const Unary& unary);
void Handle(Call& call, const v1::WatchRequest& request, v1::WatchResponse& response,
            const Unary& unary);
void Handle(Call& call, const v1::ReleaseRequest& request, v1::ReleaseResponse& response,
            const Unary& unary);
void Handle(Call& call, const v1::SecureRequest& request, v1::SecureResponse& response,
            const Unary& unary);
void Handle(Call& call, const v1::HostRequest& request, v1::HostResponse& response,
            const Unary& unary);

DownloadRequest FromProto(const v1::DownloadRequest& request);
UploadRequest FromProto(const v1::UploadHeader& header);

// For a download of which no frame has been taken yet.
v1::DownloadHeader HeaderOf(const Download& download, uint64_t held_manifest_id);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_FEDERATION_H_
