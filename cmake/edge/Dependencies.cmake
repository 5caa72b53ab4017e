# Builds just the parts of each dependency that the edge library uses. Their own build files would
# test the compiler for minutes, and bring programs and install rules.

include(ExternalProject)
include(${CMAKE_CURRENT_LIST_DIR}/Sources.cmake)
foreach(name IN LISTS fedpress_pins)
  fedpress_unpack(${name})
endforeach()

# Their licences go into every package.
set(FEDPRESS_NOTICES ${PROJECT_BINARY_DIR}/THIRD_PARTY_NOTICES)
set(notices "")
foreach(name IN LISTS fedpress_pins)
  file(GLOB licences ${${name}_dir}/LICENSE*)
  foreach(licence IN LISTS licences)
    if(NOT IS_DIRECTORY ${licence})
      file(READ ${licence} text)
      string(APPEND notices "===== ${name} =====\n\n${text}\n")
    endif()
  endforeach()
endforeach()
file(WRITE ${FEDPRESS_NOTICES} "${notices}")

# `name` is that under which the other builds find the library. It is known only within fedpress's
# folders, so an app may have its own. Without SOURCES, it is only headers.
function(edge_dependency name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "INCLUDE" "SOURCES;DEFINES")
  add_library(${name} INTERFACE IMPORTED)
  target_include_directories(${name} INTERFACE ${arg_INCLUDE})
  target_compile_definitions(${name} INTERFACE ${arg_DEFINES})
  if(arg_SOURCES)
    string(REGEX REPLACE "::.*" "" built fedpress_edge_${name})
    file(GLOB sources ${arg_SOURCES})
    add_library(${built} STATIC ${sources})
    target_include_directories(${built} PRIVATE ${arg_INCLUDE})
    target_compile_definitions(${built} PRIVATE ${arg_DEFINES})
    target_compile_options(${built} PRIVATE -w)
    set_target_properties(${built} PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
    target_link_libraries(${name} INTERFACE ${built})
  endif()
endfunction()

if(EMSCRIPTEN)
  add_library(Threads::Threads INTERFACE IMPORTED)
else()
  find_package(Threads REQUIRED)
endif()

edge_dependency(flatbuffers::flatbuffers INCLUDE ${flatbuffers_dir}/include)
edge_dependency(nlohmann_json::nlohmann_json INCLUDE ${json_dir}/include DEFINES JSON_NO_IO)
edge_dependency(PkgConfig::xxhash INCLUDE ${xxhash_dir} DEFINES XXH_INLINE_ALL)
edge_dependency(tomlplusplus::tomlplusplus INCLUDE ${tomlplusplus_dir}/include
                DEFINES TOML_EXCEPTIONS=0 TOML_ENABLE_WINDOWS_COMPAT=0 TOML_ENABLE_FLOAT16=0)
# Clang 20 refuses this version's checks of format strings, which the main build makes anyway.
edge_dependency(fmt::fmt INCLUDE ${fmt_dir}/include SOURCES ${fmt_dir}/src/format.cc
                DEFINES FMT_CONSTEVAL= "FMT_STATIC_THOUSANDS_SEPARATOR=','")

# Of Highway's targets, those that devices have: each costs about 20 kB.
edge_dependency(hwy::hwy INCLUDE ${highway_dir}
  SOURCES ${highway_dir}/hwy/abort.cc ${highway_dir}/hwy/per_target.cc ${highway_dir}/hwy/targets.cc
  DEFINES HWY_STATIC_DEFINE
          "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_AVX3|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128|HWY_NEON_BF16)")

# Every level still works, by the strongest method that is left.
edge_dependency(zstd::libzstd_shared INCLUDE ${zstd_dir}/lib
  SOURCES ${zstd_dir}/lib/common/*.c ${zstd_dir}/lib/compress/*.c ${zstd_dir}/lib/decompress/*.c
  DEFINES ZSTD_DISABLE_ASM DYNAMIC_BMI2=0 ZSTD_TRACE=0 ZSTD_NO_INLINE HUF_FORCE_DECOMPRESS_X1
          ZSTD_FORCE_DECOMPRESS_SEQUENCES_SHORT ZSTD_EXCLUDE_GREEDY_BLOCK_COMPRESSOR
          ZSTD_EXCLUDE_LAZY_BLOCK_COMPRESSOR ZSTD_EXCLUDE_LAZY2_BLOCK_COMPRESSOR
          ZSTD_EXCLUDE_BTLAZY2_BLOCK_COMPRESSOR ZSTD_EXCLUDE_BTOPT_BLOCK_COMPRESSOR
          ZSTD_EXCLUDE_BTULTRA_BLOCK_COMPRESSOR ZSTD_EXCLUDE_DFAST_BLOCK_COMPRESSOR
          ZSTDLIB_VISIBLE= ZSTDERRORLIB_VISIBLE=)

set(parts aes aesce aesni asn1parse asn1write base64 bignum bignum_core block_cipher constant_time
          ecdh ecdsa ecp ecp_curves gcm hkdf md oid pem pk pk_ecc pk_wrap pkparse pkwrite platform
          platform_util rsa rsa_alt_helpers sha256 sha512 x509 x509_crt)
list(TRANSFORM parts REPLACE ".+" "${mbedtls_dir}/library/\\0.c")
edge_dependency(mbedtls::mbedtls INCLUDE ${mbedtls_dir}/include SOURCES ${parts}
                DEFINES MBEDTLS_CONFIG_FILE="${PROJECT_SOURCE_DIR}/core/mbedtls/config.h")

set(parts arena arenastring arenaz_sampler extension_set generated_enum_util generated_message_util
          implicit_weak_message io/coded_stream io/zero_copy_stream io/zero_copy_stream_impl
          io/zero_copy_stream_impl_lite io/io_win32 map message_lite parse_context repeated_field
          repeated_ptr_field stubs/common stubs/int128 stubs/status stubs/stringpiece
          stubs/stringprintf stubs/structurally_valid stubs/strutil wire_format_lite)
list(TRANSFORM parts REPLACE ".+" "${protobuf_dir}/src/google/protobuf/\\0.cc")
edge_dependency(protobuf::libprotobuf INCLUDE ${protobuf_dir}/src SOURCES ${parts})

# Sets `variable` to a code generator of exactly this version: the system's, or else one that is
# built from the same source for the machine that builds.
function(edge_generator variable program version source)
  find_program(${variable}_OF_SYSTEM ${program} NO_CMAKE_FIND_ROOT_PATH)
  execute_process(COMMAND ${${variable}_OF_SYSTEM} --version OUTPUT_VARIABLE found ERROR_QUIET)
  if(found MATCHES " ${version}[\r\n]")
    set(${variable} ${${variable}_OF_SYSTEM} PARENT_SCOPE)
    return()
  endif()
  set(folder ${PROJECT_BINARY_DIR}/host/${program})
  if(CMAKE_HOST_WIN32)
    set(suffix .exe)
  endif()
  ExternalProject_Add(fedpress_host_${program}
    SOURCE_DIR ${source} BINARY_DIR ${folder} CMAKE_ARGS -DCMAKE_POLICY_VERSION_MINIMUM=3.5 ${ARGN}
    BUILD_COMMAND ${CMAKE_COMMAND} --build . --target ${program}
    BUILD_BYPRODUCTS ${folder}/${program}${suffix} INSTALL_COMMAND "")
  set(${variable} ${folder}/${program}${suffix} PARENT_SCOPE)
endfunction()

edge_generator(FEDPRESS_FLATC flatc 2.0.8 ${flatbuffers_dir}
               -DFLATBUFFERS_BUILD_TESTS=OFF -DFLATBUFFERS_CXX_FLAGS=-w)
edge_generator(FEDPRESS_PROTOC protoc 3.21.12 ${protobuf_dir}
               -Dprotobuf_BUILD_TESTS=OFF -Dprotobuf_WITH_ZLIB=OFF)
