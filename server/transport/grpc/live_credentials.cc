#include "server/transport/grpc/live_credentials.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <system_error>

#include "core/errors.h"
#include "core/platform/old_glibc.h"

namespace fedpress {
namespace {

// Gives the descriptor new contents in one step.
Status Overwrite(int& descriptor, const std::string& text) {
  const int fresh = ::memfd_create("tls", MFD_CLOEXEC);
  const bool done = fresh >= 0 && ::write(fresh, text.data(), text.size()) == std::ssize(text) &&
                    (descriptor < 0 || ::dup3(fresh, descriptor, O_CLOEXEC) >= 0);
  const int error = errno;
  if (done && descriptor < 0) {
    descriptor = fresh;
  } else {
    ::close(fresh);
  }
  return done ? Status()
              : IoError("cannot copy the TLS files: {}", std::generic_category().message(error));
}

}  // namespace

Result<std::unique_ptr<LiveCredentials>> LiveCredentials::Create(
    const Authenticator::Material& material) {
  std::unique_ptr<LiveCredentials> live(new LiveCredentials());
  RETURN_IF_ERROR(live->Replace(material));
  const auto path = [&](size_t i) { return fmt::format("/proc/self/fd/{}", live->copies_.at(i)); };
  const auto files = std::make_shared<grpc::experimental::FileWatcherCertificateProvider>(
      path(0), path(1), path(2), /*refresh_interval_sec=*/1);
  const auto credentials_that = [&](grpc_ssl_client_certificate_request_type request) {
    grpc::experimental::TlsServerCredentialsOptions options(files);
    options.watch_root_certs();
    options.watch_identity_key_cert_pairs();
    options.set_cert_request_type(request);
    return grpc::experimental::TlsServerCredentials(options);
  };
  live->requiring_ = credentials_that(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  live->asking_ = credentials_that(GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_BUT_DONT_VERIFY);
  return live;
}

LiveCredentials::~LiveCredentials() {
  requiring_.reset();
  asking_.reset();
  for (const int descriptor : copies_) ::close(descriptor);
}

Status LiveCredentials::Replace(const Authenticator::Material& material) {
  is_enrolling_ = material.is_enrolling;
  RETURN_IF_ERROR(Overwrite(copies_[0], material.server.key));
  RETURN_IF_ERROR(Overwrite(copies_[1], material.server.certificate));
  return Overwrite(copies_[2], material.authorities);
}

}  // namespace fedpress
