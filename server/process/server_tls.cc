#include "server/process/server_tls.h"

#include <utility>

#include <spdlog/logger.h>

#include "core/errors.h"

namespace fedpress {

Result<std::unique_ptr<ServerTls>> ServerTls::Load(Host& host) {
  std::unique_ptr<ServerTls> tls(new ServerTls(host));
  RETURN_IF_ERROR(tls->authenticator_.ReloadRevocations().status());
  ASSIGN_OR_RETURN(const auto material, tls->authenticator_.Reload());
  ASSIGN_OR_RETURN(tls->grpc_, LiveCredentials::Create(material.value()));
  // gRPC logs these itself. The watch comes first, since it misses contexts that are older.
  tls->handshakes_.emplace([&host](const std::string& why) {
    host.telemetry().NoteRefusal(
        {RefusalReason::kUnauthenticated, "a TLS handshake", "a client", why});
  });
  if (const HttpsConfig& https = host.config().https; https.listen && https.has_tls) {
    tls->https_ = std::make_unique<LiveTlsContext>();
    RETURN_IF_ERROR(tls->https_->Replace(material.value()));
  }
  MutexLock lock(tls->mutex_);
  tls->Announce();
  lock.Unlock();
  return tls;
}

Status ServerTls::Use(const Authenticator::Material& material) {
  if (https_) RETURN_IF_ERROR(https_->Replace(material));
  return grpc_->Replace(material);
}

// Logs the warnings, and gives the jobs the authorities and revocations that relays must enforce.
void ServerTls::Announce() {
  for (const std::string& warning : authenticator_.TakeWarnings()) host_.log().warn(warning);
  const uint64_t changes = authenticator_.changes();
  if (std::exchange(announced_, changes) == changes ||
      authenticator_.trust()->config().relays.empty())
    return;
  host_.jobs().SetTrust(authenticator_.Authorities(), authenticator_.RevocationsAsToml());
}

void ServerTls::Follow() {
  const MutexLock lock(mutex_);
  spdlog::logger& log = host_.log();
  const auto revocations = authenticator_.ReloadRevocations();
  if (revocations.ok() && *revocations)
    log.warn("{} now has {} revocations", host_.config().tls.revoked.string(), **revocations);
  const auto material = authenticator_.Reload();
  Announce();
  const Status taken = material.ok() && *material ? Use(**material) : material.status();
  if (taken.ok() && *material) log.info("read the TLS files again");
  const std::string trouble =
      fmt::format("{}{}{}", revocations.status().message(),
                  revocations.ok() || taken.ok() ? "" : "; ", taken.message());
  if (std::exchange(last_trouble_, trouble) != trouble && !trouble.empty())
    log.error("the earlier TLS files stay in force: {}", trouble);
}

Status ServerTls::Reconfigure(const TlsConfig& config) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Authenticator::Material material, authenticator_.Reconfigure(config));
  announced_.reset();
  Announce();
  return Use(material);
}

}  // namespace fedpress
