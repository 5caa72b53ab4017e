# All of these are Debian 12 packages; `./run deps` installs them. The installed static libraries
# read this file too.

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

find_package(FlatBuffers CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(tomlplusplus CONFIG REQUIRED)
find_package(zstd CONFIG REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

if(FEDPRESS_WITH_GRPC)
  find_package(CURL 7.87 REQUIRED)
  # From 22 on, Protocol Buffers needs Abseil, which only its own package file says. Debian has none.
  find_package(Protobuf CONFIG QUIET)
  if(NOT Protobuf_FOUND)
    find_package(Protobuf REQUIRED)
  endif()
  find_package(gRPC CONFIG REQUIRED)
endif()

if(FEDPRESS_BUILD_SERVER)
  find_package(Boost 1.74 CONFIG REQUIRED)
  find_package(spdlog CONFIG REQUIRED)
  find_package(CLI11 CONFIG REQUIRED)
  pkg_check_modules(cjose REQUIRED IMPORTED_TARGET cjose)
  pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
  pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
  pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
endif()
