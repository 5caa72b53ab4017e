// Threads for WebAssembly, where a page may not block and real threads need special headers from
// its server. Fibers take turns on JavaScript's thread, and each runs until it waits. So the
// session is the same blocking code as everywhere else. Emscripten's Asyncify saves and restores
// their stacks.

#ifndef FEDPRESS_CORE_PLATFORM_FIBER_H_
#define FEDPRESS_CORE_PLATFORM_FIBER_H_

#include <array>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <type_traits>

namespace fedpress {

// Starts `work` at the scheduler's next turn.
void StartFiber(std::function<void()> work);

// Lets others run until `is_met`, or for `longest`, and returns whether it is. Only on a fiber. The
// scheduler asks after each turn, and whenever JavaScript has done something.
bool AwaitOnFiber(const std::function<bool()>& is_met,
                  std::chrono::nanoseconds longest = std::chrono::nanoseconds::max());

// Calls a method of the Host in client/bindings/web/instance.ts, with up to five numbers or
// pointers.
void CallHostWith(const char* method, std::array<double, 5> arguments);
void CallHost(const char* method, auto... arguments) {
  [[maybe_unused]] const auto number = []<typename T>(T argument) {
    if constexpr (std::is_pointer_v<T>) {
      return static_cast<double>(reinterpret_cast<uintptr_t>(argument));
    } else {
      return static_cast<double>(argument);
    }
  };
  CallHostWith(method, {number(arguments)...});
}

// The same with a ticket as the first argument. It waits until JavaScript answers that.
double AskHost(const char* method, auto... arguments) {
  std::optional<double> answer;
  CallHost(method, &answer, arguments...);
  AwaitOnFiber([&] { return answer.has_value(); });
  return answer.value();
}

// NOLINTBEGIN(readability-identifier-naming): these stand in for the standard library's.

// As std::jthread.
class Fiber {
 public:
  Fiber() = default;
  explicit Fiber(std::function<void(const std::stop_token&)> work);
  Fiber(Fiber&& other) noexcept = default;
  Fiber& operator=(Fiber&& other) noexcept;
  ~Fiber() { StopAndJoin(); }  // NOLINT(bugprone-exception-escape): only for want of memory.

  bool joinable() const { return state_ != nullptr; }

 private:
  struct State {
    std::stop_source stop;
    bool has_ended = false;
  };

  void StopAndJoin();

  std::shared_ptr<State> state_;
};

// As std::condition_variable. With one thread, a lock excludes nothing and need not be given up.
struct FiberCondition {
  void notify_one() {}
  void notify_all() {}
  void wait(auto& /*lock*/, auto is_met) { AwaitOnFiber(is_met); }
  bool wait_for(auto& /*lock*/, std::chrono::nanoseconds longest, auto is_met) {
    return AwaitOnFiber(is_met, longest);
  }
};

// NOLINTEND(readability-identifier-naming)

}  // namespace fedpress

#endif  // FEDPRESS_CORE_PLATFORM_FIBER_H_
