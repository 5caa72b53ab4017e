#include "server/auth/task_tokens.h"

#include "core/bytes.h"
#include "core/crypto.h"
#include "core/errors.h"

namespace fedpress {
namespace {

constexpr size_t kSignatureBytes = 16;

struct Statement {
  uint64_t job_id;
  uint64_t version;
};

}  // namespace

std::string AdminSecret(const std::string& key) { return Hmac(key, "admin"); }

uint64_t TaskTokens::JobOf(std::string_view token) {
  return token.size() >= sizeof(Statement) ? Load<Statement>(AsBytes(token)).job_id : 0;
}

std::string TaskTokens::Issue(const std::string& client, uint64_t version) const {
  const Statement statement{job_id_, version};
  const std::string text(AsText(BytesOf(statement)));
  return text + Hmac(key_, text + client).substr(0, kSignatureBytes);
}

Result<uint64_t> TaskTokens::Redeem(const std::string& client, std::string_view token) const {
  if (token.size() == sizeof(Statement) + kSignatureBytes) {
    const auto statement = Load<Statement>(AsBytes(token));
    if (statement.job_id != job_id_) return 0;
    if (EqualInConstantTime(token, Issue(client, statement.version))) return statement.version;
  }
  return PermissionDenied("this task token was not issued to {}", client);
}

}  // namespace fedpress
