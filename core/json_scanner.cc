#include "core/json_scanner.h"

#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/errors.h"
#include "core/text.h"

namespace fedpress {
namespace {

// To word a syntax error, the library copies all since the last string several times, and spends
// eight bytes on each line break or tab.
bool HasEndlessBlank(std::string_view text) {
  constexpr size_t kMostBetweenStrings = 1'000'000;
  size_t count = 0;
  for (const char letter : text) {
    if (letter == '"') count = 0;
    if (static_cast<unsigned char>(letter) < ' ' && ++count > kMostBetweenStrings) return true;
  }
  return false;
}

class TokenSource final : public nlohmann::json::json_sax_t {
 public:
  using Kind = JsonToken::Kind;

  TokenSource(std::string_view what, int max_depth,
              const std::function<Status(const JsonToken&)>& take)
      : what_(what), max_depth_(max_depth), take_(take) {}

  const Status& status() const { return status_; }

  bool start_object(size_t /*size*/) override { return Give({Kind::kObject, depth_++}); }
  bool start_array(size_t /*size*/) override { return Give({Kind::kList, depth_++}); }
  bool end_object() override { return Give({Kind::kEnd, --depth_}); }
  bool end_array() override { return Give({Kind::kEnd, --depth_}); }
  bool key(std::string& text) override { return Give({Kind::kKey, depth_, text}); }
  bool string(std::string& text) override { return Give({Kind::kText, depth_, text}); }
  bool null() override { return Give({Kind::kNull, depth_}); }
  bool boolean(bool /*value*/) override { return GiveOther(); }
  bool binary(binary_t& /*value*/) override { return GiveOther(); }
  bool number_integer(int64_t /*negative*/) override { return GiveOther(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override { return GiveOther(); }
  bool number_unsigned(uint64_t value) override {
    if (!std::in_range<int64_t>(value)) return GiveOther();
    return Give({Kind::kSize, depth_, {}, static_cast<int64_t>(value)});
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find(' ') + 1);  // The library's name for the exception.
    status_ = InvalidArgument("{} is not valid JSON: {}", what_, Quoted(cause));
    return false;
  }

 private:
  bool GiveOther() { return Give({Kind::kOther, depth_}); }

  bool Give(const JsonToken& token) {
    status_ = token.depth <= max_depth_
                  ? take_(token)
                  : InvalidArgument("{} is nested more than {} deep", what_, max_depth_);
    return status_.ok();
  }

  std::string_view what_;
  int max_depth_;
  const std::function<Status(const JsonToken&)>& take_;
  int depth_ = 0;
  Status status_;
};

}  // namespace

Status ScanJson(std::string_view text, std::string_view what, int max_depth,
                const std::function<Status(const JsonToken&)>& take) {
  if (text.empty()) return InvalidArgument("{} is empty", what);
  if (HasEndlessBlank(text))
    return InvalidArgument("{} has over a million blank lines or control characters", what);
  TokenSource source(what, max_depth, take);
  nlohmann::json::sax_parse(text, &source);
  return source.status();
}

}  // namespace fedpress
