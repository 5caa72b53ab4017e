#ifndef FEDPRESS_CORE_ADDRESS_H_
#define FEDPRESS_CORE_ADDRESS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "fedpress/status.h"

namespace fedpress {

struct Address {
  // "host:port" or "[IPv6]:port".
  static Result<Address> Parse(std::string_view text);

  // One or more, with commas between them.
  static Result<std::vector<Address>> ParseList(std::string_view text);
  std::string ToString() const;

  bool IsWildcard() const { return host == "0.0.0.0" || host == "::"; }

  std::string host;
  uint16_t port = 0;  // To listen on port 0 is to take any free one.
};

bool IsIpAddress(const std::string& host);

// Fails unless `host` is a DNS name or an IP address.
Status CheckHost(const std::string& host);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_ADDRESS_H_
