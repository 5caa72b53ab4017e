# Cross-compiles with Zig, which carries the C and C++ runtimes of each target:
#
#   cmake --toolchain cmake/edge/zig.cmake -DZIG_TARGET=aarch64-linux-musl ...
#
# It needs zig, ld.lld and LLVM's binary tools on the PATH.

list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES ZIG_TARGET)
string(REGEX MATCH "^[^-]+" CMAKE_SYSTEM_PROCESSOR ${ZIG_TARGET})
set(flags -target ${ZIG_TARGET})
if(ZIG_TARGET MATCHES windows)
  set(CMAKE_SYSTEM_NAME Windows)
elseif(ZIG_TARGET MATCHES macos)
  set(CMAKE_SYSTEM_NAME Darwin)
else()
  set(CMAKE_SYSTEM_NAME Linux)
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL arm)
  list(APPEND flags -mcpu=cortex_a7)  # ARMv7-A with NEON and VFPv4, as from the Raspberry Pi 2 on.
endif()

set(CMAKE_C_COMPILER zig cc ${flags})
set(CMAKE_CXX_COMPILER zig c++ ${flags})
# Zig would add debugging information. It also builds the runtimes anew for each level of
# optimization, so CMake's probes get that of the presets.
set(CMAKE_C_FLAGS_INIT "-g0 -Os")
set(CMAKE_CXX_FLAGS_INIT "-g0 -Os")
foreach(tool ar ranlib objcopy strip install-name-tool)
  string(MAKE_C_IDENTIFIER ${tool} variable)
  string(TOUPPER CMAKE_${variable} variable)
  find_program(${variable} llvm-${tool} REQUIRED)
endforeach()
find_program(CMAKE_LINKER ld.lld REQUIRED)
find_program(CMAKE_RC_COMPILER llvm-windres REQUIRED)
set(CMAKE_RC_FLAGS_INIT --no-preprocess)  # That would need Clang itself.

# The libraries of the machine that builds are of no use.
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
