// The threads of code that also runs in WebAssembly.

#ifndef FEDPRESS_CORE_THREAD_H_
#define FEDPRESS_CORE_THREAD_H_

#ifdef __EMSCRIPTEN__
#include "core/platform/fiber.h"
#else
#include <condition_variable>
#include <thread>
#endif

namespace fedpress {

#ifdef __EMSCRIPTEN__
using Thread = Fiber;
using ConditionVariable = FiberCondition;
#else
using Thread = std::jthread;
using ConditionVariable = std::condition_variable;
#endif

}  // namespace fedpress

#endif  // FEDPRESS_CORE_THREAD_H_
