// The file that holds all a client needs to connect. ReadCredentials is in the public header.

#ifndef FEDPRESS_CLIENT_CREDENTIALS_H_
#define FEDPRESS_CLIENT_CREDENTIALS_H_

#include <string>

#include "fedpress/client.h"

namespace fedpress {

std::string FormatCredentials(const ClientOptions& options);

// Fails, naming the option, for what could never connect.
Status CheckConnectionOptions(const ClientOptions& options);

}  // namespace fedpress

#endif  // FEDPRESS_CLIENT_CREDENTIALS_H_
