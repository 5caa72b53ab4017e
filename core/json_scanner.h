// JSON from outside, read without building a tree, which can take fifty times the text's memory.

#ifndef FEDPRESS_CORE_JSON_SCANNER_H_
#define FEDPRESS_CORE_JSON_SCANNER_H_

#include <cstdint>
#include <functional>
#include <string_view>

#include "fedpress/status.h"

namespace fedpress {

struct JsonToken {
  enum class Kind : uint8_t {
    kObject,  // Its start.
    kList,    // Its start.
    kEnd,     // Of either, at the depth of its start.
    kKey,     // At the depth of its value.
    kText,
    kSize,  // A whole number from 0 that fits an int64_t.
    kNull,
    kOther,
  };

  bool Opens() const { return kind == Kind::kObject || kind == Kind::kList; }

  Kind kind;
  int depth;              // How many objects and lists are around it.
  std::string_view text;  // Of a key or a text, until the next token.
  int64_t size = 0;
};

// Gives each token to `take`, and stops at its first failure, or at a token beyond `max_depth`.
// `what` is for messages, such as "the header".
Status ScanJson(std::string_view text, std::string_view what, int max_depth,
                const std::function<Status(const JsonToken&)>& take);

}  // namespace fedpress

#endif  // FEDPRESS_CORE_JSON_SCANNER_H_
