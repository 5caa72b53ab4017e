#ifndef FEDPRESS_CORE_NETWORK_H_
#define FEDPRESS_CORE_NETWORK_H_

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "fedpress/status.h"

namespace fedpress {

// A range of IP addresses.
class Network {
 public:
  // "10.0.0.0/8", "fd00::/8", or one address.
  static Result<Network> Parse(std::string_view text);

  // False for anything but an IP address.
  bool Contains(const std::string& host) const;

 private:
  std::array<uint8_t, 16> address_{};  // An IPv4 address is mapped into IPv6.
  unsigned bits_ = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_CORE_NETWORK_H_
