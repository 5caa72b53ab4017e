# libfedpress-edge: the SDK's session and codecs behind the C API, with no gRPC, no HTTP client and
# no library beside the system's own. docs/guides/edge.md says how to build it for each target.

option(FEDPRESS_SHARED "Make a shared library, not a static one" ${PROJECT_IS_TOP_LEVEL})
option(FEDPRESS_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})
option(FEDPRESS_EDGE_JNI "Also make the Java API's native library" OFF)

include(cmake/Targets.cmake)
add_compile_options(-ffunction-sections -fdata-sections)
# libc++ before version 20 counts std::jthread and std::stop_token as experimental.
if(EMSCRIPTEN OR ANDROID OR CMAKE_CXX_COMPILER_ID STREQUAL AppleClang)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-fexperimental-library>)
endif()
if(EMSCRIPTEN)
  set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
  add_compile_options(-msimd128 $<$<CONFIG:MinSizeRel>:-Oz>)
  add_link_options(-Wno-version-check)
elseif(WIN32)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN)
  add_compile_options(-fomit-frame-pointer)  # Zig would keep it, though Windows unwinds by tables.
elseif(APPLE)
  add_compile_options(-fvisibility=hidden)
  set(CMAKE_SHARED_LIBRARY_RUNTIME_C_FLAG -Wl,-rpath,)  # For @rpath. CMake sets it only on a Mac.
else()
  add_compile_definitions(_FILE_OFFSET_BITS=64)
endif()
include(cmake/edge/Dependencies.cmake)

# Zig's DLL carries its own C++ runtime, which leaves less room. Zig would take a plain -Oz for -Os.
set(for_speed -O3)
if(WIN32 AND ZIG_TARGET)
  add_compile_options("$<$<CONFIG:MinSizeRel>:-Xclang=-Oz;-Xclang=-fmerge-functions>")
  list(APPEND for_speed -Xclang=-O3)
endif()
foreach(layer schema core compression privacy proto client)
  add_subdirectory(${layer})
endforeach()
# All else is built for size, but the time goes into these.
set_property(SOURCE compression/kernels/kernels.cc compression/kernels/bit_packing.cc
                    compression/kernels/halves.cc compression/kernels/matrix.cc
                    compression/kernels/nonzeros.cc compression/codecs/entropy.cc core/hash.cc
                    core/numeric.cc
             DIRECTORY compression core PROPERTY COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:${for_speed}>")
# What only these builds have is compiled apart, so that the linter need not read the rest again.
file(GLOB own */mbedtls/*.cc core/platform/*.cc client/bindings/make_edge_transport.cc)
set_property(SOURCE ${own} DIRECTORY core privacy client/bindings PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
set(CMAKE_UNITY_BUILD OFF)

if(EMSCRIPTEN)
  add_subdirectory(client/bindings/web)
else()
  include(cmake/edge/Library.cmake)
endif()
if(PROJECT_IS_TOP_LEVEL)
  add_subdirectory(tests/edge EXCLUDE_FROM_ALL)
endif()
