#ifndef FEDPRESS_CLIENT_SESSION_HEADWAY_H_
#define FEDPRESS_CLIENT_SESSION_HEADWAY_H_

#include <cstdint>
#include <utility>

namespace fedpress::internal {

// What the attempts at one transfer achieve. It tells a link that is often cut from an outage.
class Headway {
 public:
  enum class Gain : uint8_t { kNone, kUnknown, kSome };

  void NoteFrameReceived() { gain_ = Gain::kSome; }

  // Call when the server has said where an upload resumes. That shows what the last attempt has
  // delivered, while what this one writes may yet be lost.
  void NoteUploadFrom(uint64_t first_chunk) {
    const bool is_further = first_chunk > std::exchange(resumed_at_, first_chunk);
    gain_ = is_further ? Gain::kSome : Gain::kUnknown;
  }

  Gain EndAttempt() { return std::exchange(gain_, Gain::kNone); }

 private:
  Gain gain_ = Gain::kNone;
  uint64_t resumed_at_ = 0;
};

}  // namespace fedpress::internal

#endif  // FEDPRESS_CLIENT_SESSION_HEADWAY_H_
