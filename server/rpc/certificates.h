// The job's certificate authority: P-256 keys and X.509 certificates, as PEM text.

#ifndef FEDPRESS_SERVER_RPC_CERTIFICATES_H_
#define FEDPRESS_SERVER_RPC_CERTIFICATES_H_

#include <string>
#include <vector>

#include "core/file.h"

namespace fedpress {

struct Identity {
  // Fails, naming the file, unless both parse and belong together.
  static Result<Identity> Read(const Path& certificate, const Path& key);

  std::string certificate;
  std::string key;
};

// Fails, naming the file, unless it holds a certificate.
Result<std::string> ReadCertificate(const Path& path);

Result<Identity> MakeAuthority();

// A server's certificate cannot be used as a client's, nor the other way round.
Result<Identity> IssueServerIdentity(const Identity& authority,
                                     const std::vector<std::string>& hosts);
Result<Identity> IssueClientIdentity(const Identity& authority, const std::string& name);

// Whether clients that dial `host` will accept the server's certificate.
bool CoversHost(const std::string& certificate, const std::string& host);

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_RPC_CERTIFICATES_H_
