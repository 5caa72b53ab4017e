# Installs the few libraries that cannot be conda-forge's, and a pkg-config file for cpp-httplib.

cmake_minimum_required(VERSION 3.25)
project(fedpress_wheel_extras C CXX)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(../../edge/Sources.cmake)
set(pin_cjose c/cjose/cjose_0.6.2.3.orig.tar.gz
    604f9022e8c656a8cccf3872f22a1969859ecd4cd10b4f61d9979c174824958b)
fedpress_unpack(cjose)

# Only signatures. Debian's security patches to this release are for encryption, in jwe.c.
set(parts base64 concatkdf error header jwk jws util)
list(TRANSFORM parts REPLACE ".+" "${cjose_dir}/src/\\0.c")
add_library(cjose STATIC ${parts})
target_include_directories(cjose PRIVATE ${cjose_dir}/include ${cjose_dir}/src
                                         ${CMAKE_INSTALL_PREFIX}/include)
target_compile_options(cjose PRIVATE -Wno-deprecated-declarations)
install(TARGETS cjose DESTINATION lib)
install(DIRECTORY ${cjose_dir}/include/cjose DESTINATION include FILES_MATCHING PATTERN *.h)
install(FILES ${cjose_dir}/LICENSE DESTINATION share/licenses/cjose)

# conda-forge's lacks the part that uses the CPU's widest SIMD.
fedpress_unpack(xxhash)
add_library(xxhash STATIC ${xxhash_dir}/xxhash.c ${xxhash_dir}/xxh_x86dispatch.c)
install(TARGETS xxhash DESTINATION lib)
install(FILES ${xxhash_dir}/xxhash.h ${xxhash_dir}/xxh_x86dispatch.h DESTINATION include)
install(FILES ${xxhash_dir}/LICENSE DESTINATION share/licenses/xxhash)

# conda-forge's needs the libgcc_s of GCC 12, for 16-bit floats.
fedpress_unpack(highway)
set(BUILD_SHARED_LIBS ON CACHE BOOL "")
foreach(part CONTRIB EXAMPLES TESTS)
  set(HWY_ENABLE_${part} OFF CACHE BOOL "")
endforeach()
add_subdirectory(${highway_dir} highway)
target_link_options(hwy PRIVATE -static-libgcc)
install(FILES ${highway_dir}/LICENSE DESTINATION share/licenses/highway)

function(install_pkg_config name needs flags libraries)
  file(WRITE ${PROJECT_BINARY_DIR}/${name}.pc
       "Name: ${name}\nDescription: ${name}\nVersion: 0\nRequires: ${needs}\n"
       "Cflags: -I${CMAKE_INSTALL_PREFIX}/include ${flags}\n"
       "Libs: -L${CMAKE_INSTALL_PREFIX}/lib ${libraries}\n")
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION lib/pkgconfig)
endfunction()

install_pkg_config(libxxhash "" "" -lxxhash)
install_pkg_config(cjose "jansson libcrypto" "" -lcjose)
install_pkg_config(cpp-httplib "openssl zlib"
                   "-DCPPHTTPLIB_OPENSSL_SUPPORT -DCPPHTTPLIB_ZLIB_SUPPORT" "")
