// The job file's [tls] table.

#ifndef FEDPRESS_SERVER_AUTH_TLS_CONFIG_H_
#define FEDPRESS_SERVER_AUTH_TLS_CONFIG_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/file.h"

namespace fedpress {

class TomlReader;

using NameAttributes = std::map<std::string, std::string>;  // As in {"CN": "a", "O": "b"}.

// Lets certificates of an outside authority act as a client.
struct OutsideClient {
  static constexpr std::string_view kCommonName = "{cn}";

  bool IsPattern() const { return name.find(kCommonName) != std::string::npos; }

  std::string name;
  Path ca;
  NameAttributes subject;  // The certificate must have all of these.
  NameAttributes issuer;
  std::string where;
};

// The files of the intermediate authority. Enrolment is on while its certificate exists.
struct EnrolmentFiles {
  Path certificate;
  Path key;
  std::string where;
};

struct TlsConfig {
  // Paths come back joined to `folder`.
  static TlsConfig Read(TomlReader& table, const Path& folder);

  // Whether a [[tls.client]] rule has this very name, which no other certificate may then use.
  bool KeepsName(const std::string& name) const;

  // What signs published models, if it exists. `extension` is "crt" or "key".
  Path PublisherFile(const std::string& extension) const {
    return ca.value_or(certificate).parent_path() / ("publisher." + extension);
  }

  std::optional<Path> ca;  // The job's own authority, whose certificates state their names.
  Path ca_key;
  Path certificate;
  Path key;
  std::optional<Path> server_ca;  // What `enroll` tells clients to trust.
  Path revoked;
  std::vector<std::string> admins;
  std::vector<std::string> relays;
  std::vector<OutsideClient> clients;
  std::optional<EnrolmentFiles> enrolment;   // From [enrolment]. A relay has none.
  std::map<std::string, std::string> where;  // File, line and key, by key.
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_TLS_CONFIG_H_
