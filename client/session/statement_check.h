// Whether to believe what a server says of its published model.

#ifndef FEDPRESS_CLIENT_SESSION_STATEMENT_CHECK_H_
#define FEDPRESS_CLIENT_SESSION_STATEMENT_CHECK_H_

#include <string>

#include "fedpress/client.h"
#include "proto/federation.pb.h"
#include "schema/published_generated.h"

namespace fedpress::internal {

// Gives the statement, if the job's server has signed it for `job` and it has not expired. Fails
// with kUnauthenticated. Only a client without TLS and without any authority does without a
// signature.
Result<schema::StatementT> CheckStatement(const v1::Publication& publication,
                                          const std::string& job, const ClientOptions& options);

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_STATEMENT_CHECK_H_
