#ifndef FEDPRESS_SERVER_API_CALLER_H_
#define FEDPRESS_SERVER_API_CALLER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "fedpress/status.h"

namespace fedpress {

// What a client sends with each call about a task. At check-in there is no token yet.
struct Caller {
  std::string name;
  std::string token;
  std::string capabilities;
  uint64_t held_version = 0;
  std::string certificate;  // Its fingerprint.
  bool is_relay = false;
  std::map<std::string, std::string> attributes;
  uint64_t held_manifest_id = 0;
  std::map<std::string, std::string> verified;  // The attributes that its certificate has.
};

// How a call is answered that returns at once. It is called exactly once, on any thread.
template <typename Answer>
using Reply = std::function<void(Result<Answer>)>;

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_API_CALLER_H_
