// Where a client is, by the word of the proxies that the job file lists.

#ifndef FEDPRESS_SERVER_TRANSPORT_HTTPS_FORWARDING_H_
#define FEDPRESS_SERVER_TRANSPORT_HTTPS_FORWARDING_H_

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "fedpress/status.h"

namespace fedpress {

// The header of HAProxy's PROXY protocol, in version 1 or 2.
struct ProxyHeader {
  static constexpr size_t kMaxBytes = 4096;

  // Reads the start of a connection. `bytes` may go on past the header. Nothing if they end before
  // its size is known, or before it does.
  static Result<std::optional<ProxyHeader>> Parse(std::string_view bytes);

  size_t size = 0;
  std::string source;  // Empty for a connection of the proxy's own, such as a health check.
};

// Each proxy appends its peer to X-Forwarded-For, and what stands before that may be made up. So
// this goes back from `peer` for as long as it meets proxies.
std::string ForwardedSource(std::string peer, std::string_view forwarded_for,
                            const std::function<bool(const std::string&)>& is_proxy);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_TRANSPORT_HTTPS_FORWARDING_H_
