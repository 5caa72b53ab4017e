# A static libcurl over Mbed TLS in this build's folder `prefix`, for the example on targets that have
# none. ZIG_TARGET names the target.
cmake_minimum_required(VERSION 3.25)
project(curl_for_tests NONE)

include(ExternalProject)
cmake_path(SET edge NORMALIZE ${PROJECT_SOURCE_DIR}/../../../cmake/edge)
include(${edge}/Sources.cmake)
fedpress_unpack(mbedtls)
fedpress_unpack(curl)

set(prefix ${PROJECT_BINARY_DIR}/prefix)
set(shared --toolchain ${edge}/zig.cmake -DZIG_TARGET=${ZIG_TARGET} -DCMAKE_BUILD_TYPE=MinSizeRel
           -DCMAKE_INSTALL_PREFIX=${prefix} -DCMAKE_PREFIX_PATH=${prefix} -DBUILD_SHARED_LIBS=OFF
           "-DCMAKE_C_FLAGS=-g0 -w -DMBEDTLS_THREADING_C -DMBEDTLS_THREADING_PTHREAD")
ExternalProject_Add(mbedtls SOURCE_DIR ${mbedtls_dir}
  CMAKE_ARGS ${shared} -DENABLE_PROGRAMS=OFF -DENABLE_TESTING=OFF -DMBEDTLS_FATAL_WARNINGS=OFF)

set(left_out BUILD_CURL_EXE BUILD_EXAMPLES BUILD_LIBCURL_DOCS BUILD_MISC_DOCS BUILD_TESTING
             CURL_BROTLI CURL_USE_LIBPSL CURL_USE_LIBSSH2 CURL_USE_PKGCONFIG CURL_ZLIB CURL_ZSTD
             ENABLE_CURL_MANUAL PICKY_COMPILER USE_LIBIDN2 USE_NGHTTP2)
list(TRANSFORM left_out REPLACE ".+" "-D\\0=OFF")
ExternalProject_Add(curl SOURCE_DIR ${curl_dir} DEPENDS mbedtls
  CMAKE_ARGS ${shared} ${left_out} -DCURL_USE_MBEDTLS=ON -DHTTP_ONLY=ON -DCMAKE_UNITY_BUILD=ON)
