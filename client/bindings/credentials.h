// The file that holds all a client needs to connect. ReadCredentials is in the public header.

#ifndef FEDPRESS_CLIENT_BINDINGS_CREDENTIALS_H_
#define FEDPRESS_CLIENT_BINDINGS_CREDENTIALS_H_

#include <string>
#include <string_view>

#include "fedpress/client.h"

namespace fedpress {

// For the text of such a file, which then can name no other.
Result<ClientOptions> ParseCredentials(std::string_view text);

// With `key_file`, the file refers to that for its key.
std::string FormatCredentials(const ClientOptions& options, const std::string& key_file = "");

// For devices that enrol: by the invitation in `options` or, if there is none, by the app's
// sign-in. `terms` is one line for the file's reader.
std::string FormatInvitation(ClientOptions options, const std::string& terms);

}  // namespace fedpress

#endif  // FEDPRESS_CLIENT_BINDINGS_CREDENTIALS_H_
