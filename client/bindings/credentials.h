// The file that holds all a client needs to connect. ReadCredentials is in the public header.

#ifndef FEDPRESS_CLIENT_CREDENTIALS_H_
#define FEDPRESS_CLIENT_CREDENTIALS_H_

#include <string>

#include "core/address.h"
#include "fedpress/client.h"

namespace fedpress {

struct Proxy {
  // The login may have any characters, as they are or percent-encoded. A failure does not quote the
  // URL, which may hold a password.
  static Result<Proxy> Parse(std::string_view url);

  Address address;
  std::string authorization;  // The value of the Proxy-Authorization header; empty without a login.
};

// Without a key, the file refers to `key_file`.
std::string FormatCredentials(const ClientOptions& options, const std::string& key_file = "");

// Fails, naming the option, for what could never connect.
Status CheckConnectionOptions(const ClientOptions& options);

}  // namespace fedpress

#endif  // FEDPRESS_CLIENT_CREDENTIALS_H_
