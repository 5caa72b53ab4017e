// Uploads, as a series of requests that each carry whole chunk records and say at what offset. The
// door keeps nothing between them: the path names the task and the update, and the gate has the
// rest.

#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_UPLOAD_ROUTES_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_UPLOAD_ROUTES_H_

#include <string_view>

#include "server/transport/https/exchange.h"

namespace fedpress {

inline constexpr std::string_view kUploadsPath = "/uploads/";

void OpenUpload(Call& call, const v1::UploadHeader& header, v1::UploadState& state,
                const Unary& unary);

// A request without a body says that the client has no more, as the end of a gRPC stream does.
void AppendToUpload(Exchange& exchange);
std::string TokenOfUpload(const Exchange& exchange);  // Empty if its path has none.

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_UPLOAD_ROUTES_H_
