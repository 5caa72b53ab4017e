#ifndef FEDPRESS_SERVER_AUTH_VOUCHERS_H_
#define FEDPRESS_SERVER_AUTH_VOUCHERS_H_

#include <ctime>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace fedpress {

// Statements that the server gives out, and later believes: "SUBJECT.EXPIRY.MAC", which is safe in
// URLs and headers if the subject is. One is good only for the purpose that it was issued for.
class Vouchers {
 public:
  struct Voucher {
    std::string subject;
    std::time_t expires = 0;
  };

  explicit Vouchers(std::string key) : key_(std::move(key)) {}

  // The subject has no dot.
  std::string Issue(std::string_view purpose, const Voucher& voucher) const;

  // Nothing if it is forged, or has expired.
  std::optional<Voucher> Redeem(std::string_view purpose, std::string_view text,
                                std::time_t now) const;

 private:
  std::string key_;
};

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_AUTH_VOUCHERS_H_
