# The sources that the edge library is built from, pinned by their checksums. They are the upstream
# releases as Debian keeps them. An archive that FEDPRESS_SOURCES_DIR has is not downloaded, so a
# filled folder needs no network. To fill one:
#
#   cmake -DFEDPRESS_SOURCES_DIR=DIR -P cmake/edge/Sources.cmake

set(FEDPRESS_SOURCES_DIR ${CMAKE_BINARY_DIR}/sources CACHE PATH "The dependencies' archives")
set(FEDPRESS_SOURCES_MIRRORS
    https://deb.debian.org/debian/pool/main https://archive.debian.org/debian/pool/main
    CACHE STRING "Where to download those that it lacks")

# FlatBuffers and Protocol Buffers must have the versions of their compilers, which are Debian 12's.
set(pin_flatbuffers f/flatbuffers/flatbuffers_2.0.8+dfsg1.orig.tar.xz
    424b8c76568e718a1a05c3fbc6b2070c83b5e55d9b48568fa4f744e9bcd1163a)
set(pin_fmt f/fmtlib/fmtlib_10.1.1+ds1.orig.tar.gz
    7000f214d2628f04174822f8048c573f1608194408d7931121595a03f1c18a17)
set(pin_highway h/highway/highway_1.2.0.orig.tar.gz
    7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343)
set(pin_json n/nlohmann-json3/nlohmann-json3_3.11.3.orig.tar.gz
    0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
set(pin_mbedtls m/mbedtls/mbedtls_3.6.6.orig.tar.bz2
    8fb65fae8dcae5840f793c0a334860a411f884cc537ea290ce1c52bb64ca007a)
set(pin_protobuf p/protobuf/protobuf_3.21.12.orig.tar.gz
    930c2c3b5ecc6c9c12615cf5ad93f1cd6e12d0aba862b572e076259970ac3a53)
set(pin_tomlplusplus t/tomlplusplus/tomlplusplus_3.4.0+ds.orig.tar.xz
    0ae736e13a49cc8a0aa7799705cf18bd93f5f56624613e6aa554b65fe2d72768)
set(pin_xxhash x/xxhash/xxhash_0.8.3.orig.tar.gz
    aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80)
set(pin_zstd libz/libzstd/libzstd_1.5.7+dfsg.orig.tar.xz
    0c092ef267edce57ba7f3f2645c861f72eaf5e76273c6c3632869423464b90a5)
set(fedpress_pins flatbuffers fmt highway json mbedtls protobuf tomlplusplus xxhash zstd)

# Only for the examples, on systems that have no libcurl.
set(pin_curl c/curl/curl_8.14.1.orig.tar.gz
    6766ada7101d292b42b8b15681120acd68effa4a9660935853cf6d61f0d984d4)

# Sets `archive` to the checked file.
function(fedpress_fetch name)
  list(GET pin_${name} 0 path)
  list(GET pin_${name} 1 pinned)
  cmake_path(GET path FILENAME file)
  set(file ${FEDPRESS_SOURCES_DIR}/${file})
  foreach(mirror IN LISTS FEDPRESS_SOURCES_MIRRORS)
    if(NOT EXISTS ${file})
      file(DOWNLOAD ${mirror}/${path} ${file}.part STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 120)
      if(status MATCHES "^0;")
        file(RENAME ${file}.part ${file})
      endif()
      file(REMOVE ${file}.part)
    endif()
  endforeach()
  if(NOT EXISTS ${file})
    message(FATAL_ERROR "No mirror has given ${path} (${status}). Put it into "
                        "${FEDPRESS_SOURCES_DIR}; https://snapshot.debian.org keeps every version.")
  endif()
  file(SHA256 ${file} found)
  if(NOT found STREQUAL pinned)
    message(FATAL_ERROR "${file} has the SHA-256 ${found}, and not the pinned ${pinned}. Remove it.")
  endif()
  set(archive ${file} PARENT_SCOPE)
endfunction()

# Sets NAME_dir to the unpacked source.
function(fedpress_unpack name)
  list(GET pin_${name} 1 pinned)
  string(SUBSTRING ${pinned} 0 8 version)
  set(folder ${PROJECT_BINARY_DIR}/unpacked/${name}-${version})
  if(NOT EXISTS ${folder})
    fedpress_fetch(${name})
    file(REMOVE_RECURSE ${folder}.part)
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${folder}.part)
    file(GLOB top ${folder}.part/*)
    file(RENAME ${top} ${folder})
    file(REMOVE_RECURSE ${folder}.part)
  endif()
  set(${name}_dir ${folder} PARENT_SCOPE)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  foreach(name IN LISTS fedpress_pins ITEMS curl)
    fedpress_fetch(${name})
  endforeach()
endif()
