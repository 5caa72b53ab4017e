#ifndef FEDPRESS_SERVER_AUTH_GRANT_H_
#define FEDPRESS_SERVER_AUTH_GRANT_H_

#include <ctime>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "server/auth/device_key.h"

namespace fedpress {

// Enrolled names follow from what their holder has proved, so nobody can ask for another's, and
// the server keeps no list of them.
std::string DeviceName(const DeviceKey& key);
std::string UserName(const std::string& issuer, const std::string& subject);
bool IsEnrolledName(std::string_view name);

// What a device was given when it enrolled. Each of its certificates says all of it.
struct Grant {
  using Attributes = std::map<std::string, std::string>;

  // Fails unless they would fit a certificate.
  static Status Check(const Attributes& attributes);

  // Fails with kUnauthenticated for a name or a role that an enrolment authority may not give.
  static Result<Grant> In(const X509& certificate);

  // All but the name, as the URIs of a subjectAltName in OpenSSL's notation.
  std::string AsAlternativeNames() const;

  std::string name;
  std::string invitation;  // Its id, or else
  std::string provider;    // the issuer of the ID token.
  std::time_t enrolled_at = 0;
  Attributes attributes;
  // The fingerprints of the earlier enrolment authorities whose word it rests on. Whatever a stolen
  // key has signed can so be revoked, even after it has been renewed.
  std::set<std::string> vouched_by;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_GRANT_H_
