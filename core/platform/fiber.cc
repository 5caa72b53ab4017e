#include "core/platform/fiber.h"

#include <algorithm>
#include <list>
#include <utility>

#include <emscripten/em_js.h>
#include <emscripten/fiber.h>

// clang-format off
EM_JS_DEPS(CallHostMethod, "$UTF8ToString");
EM_JS(void, CallHostMethod,
      (const char* method, double a, double b, double c, double d, double e), {
  Module["host"][UTF8ToString(method)](a, b, c, d, e);
});
// clang-format on

namespace fedpress {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kSavedStackBytes = 64 << 10;

struct alignas(16) Context {
  bool MayRun() const { return is_met == nullptr || (*is_met)() || Clock::now() >= deadline; }

  std::byte stack[kStackBytes];
  std::byte saved_stack[kSavedStackBytes];
  emscripten_fiber_t fiber{};
  std::function<void()> work;  // Empty once it has ended.
  const std::function<bool()>* is_met = nullptr;
  Clock::time_point deadline = Clock::time_point::max();
};

// Each client has a WebAssembly instance of its own, and so its own of these.
struct Scheduler {
  Context own;
  std::list<Context> fibers;
  Context* current = nullptr;
};

Scheduler& TheScheduler() {
  static auto* const scheduler = new Scheduler;
  return *scheduler;
}

void Enter(void* context) {
  auto& self = *static_cast<Context*>(context);
  self.work();
  self.work = nullptr;
  emscripten_fiber_swap(&self.fiber, &TheScheduler().own.fiber);
}

}  // namespace

void StartFiber(std::function<void()> work) {
  Context& added = TheScheduler().fibers.emplace_back();
  added.work = std::move(work);
  emscripten_fiber_init(&added.fiber, Enter, &added, added.stack, kStackBytes, added.saved_stack,
                        kSavedStackBytes);
}

bool AwaitOnFiber(const std::function<bool()>& is_met, std::chrono::nanoseconds longest) {
  if (is_met()) return true;
  Context& self = *TheScheduler().current;
  const Clock::time_point now = Clock::now();
  self.deadline = now + std::min(longest, Clock::time_point::max() - now);
  self.is_met = &is_met;
  emscripten_fiber_swap(&self.fiber, &TheScheduler().own.fiber);
  return is_met();
}

void CallHostWith(const char* method, std::array<double, 5> arguments) {
  CallHostMethod(method, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]);
}

Fiber::Fiber(std::function<void(const std::stop_token&)> work) : state_(std::make_shared<State>()) {
  StartFiber([state = state_, work = std::move(work)] {
    work(state->stop.get_token());
    state->has_ended = true;
  });
}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of memory.
Fiber& Fiber::operator=(Fiber&& other) noexcept {
  StopAndJoin();
  state_ = std::move(other.state_);
  return *this;
}

void Fiber::StopAndJoin() {
  if (state_ == nullptr) return;
  state_->stop.request_stop();
  AwaitOnFiber([this] { return state_->has_ended; });
}

// NOLINTBEGIN(readability-identifier-naming): JavaScript calls these.
extern "C" {

void fedpress_answer(std::optional<double>* ticket, double answer) { *ticket = answer; }

// Gives turns until every fiber waits. Then it asks for the next call, if one of them has a
// deadline. It must not be called from a fiber.
void fedpress_run_fibers() {
  Scheduler& scheduler = TheScheduler();
  std::list<Context>& fibers = scheduler.fibers;
  emscripten_fiber_init_from_current_context(&scheduler.own.fiber, scheduler.own.saved_stack,
                                             kSavedStackBytes);
  for (auto next = fibers.end();
       (next = std::ranges::find_if(fibers, &Context::MayRun)) != fibers.end();) {
    scheduler.current = &*next;
    emscripten_fiber_swap(&scheduler.own.fiber, &next->fiber);
    if (!next->work) fibers.erase(next);
  }
  scheduler.current = nullptr;
  Clock::time_point first = Clock::time_point::max();
  for (const Context& fiber : fibers) first = std::min(first, fiber.deadline);
  const std::chrono::duration<double, std::milli> pause = first - Clock::now();
  CallHost("wakeAfter", first == Clock::time_point::max() ? -1 : std::max(0.0, pause.count()));
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace fedpress
