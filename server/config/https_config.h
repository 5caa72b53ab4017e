// The HTTPS door: server.https, and the job file's [https] table.

#ifndef FEDPRESS_SERVER_CONFIG_HTTPS_CONFIG_H_
#define FEDPRESS_SERVER_CONFIG_HTTPS_CONFIG_H_

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "core/http.h"
#include "core/network.h"

namespace fedpress {

class TomlReader;

struct HttpsConfig {
  static HttpsConfig Read(TomlReader& server, TomlReader& table, bool is_insecure);

  bool IsProxy(const std::string& host) const;

  std::optional<Address> listen;  // Nothing if the door is closed.
  std::vector<Url> urls;          // What clients dial, if the job file says.
  bool has_tls = true;
  std::vector<Network> proxies;
  bool proxy_protocol = false;
  std::vector<std::string> origins;  // As browsers write them, or "*".
  std::chrono::seconds token_lifetime = std::chrono::minutes(15);
  std::chrono::seconds piece_lifetime = std::chrono::hours(1);
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_CONFIG_HTTPS_CONFIG_H_
