#ifndef FEDPRESS_CLIENT_ENROLMENT_ENROLLING_TRANSPORT_H_
#define FEDPRESS_CLIENT_ENROLMENT_ENROLLING_TRANSPORT_H_

#include <functional>
#include <memory>

#include "client/transport/transport.h"
#include "fedpress/client.h"

namespace fedpress::internal {

using WireFactory = std::function<Result<std::unique_ptr<WireTransport>>(ClientOptions)>;

// The transport of `make_wire`. If the client is to enrol, it comes wrapped in one that sees to a
// valid certificate before each call. An enrolment that fails then fails that call, so the session
// repeats it, turns to other servers and gives up just as it does for any call.
Result<std::unique_ptr<Transport>> WithEnrolment(ClientOptions options,
                                                 const WireFactory& make_wire);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_ENROLMENT_ENROLLING_TRANSPORT_H_
