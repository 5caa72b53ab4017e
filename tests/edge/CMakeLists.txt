# The codecs as this target has them, in a program of their own.
fedpress_program(golden
  SOURCES golden.cc ${PROJECT_SOURCE_DIR}/compression/encoded_tensor.cc
          ${PROJECT_SOURCE_DIR}/core/thread_pool.cc
  LINKS fedpress_compression)
if(EMSCRIPTEN)
  target_link_options(golden PRIVATE -sNODERAWFS -sALLOW_MEMORY_GROWTH -sEXIT_RUNTIME)
endif()

# The apps are tested from the packages. They are here for `./run bench-edge` and for the linter.
if(NOT CMAKE_CROSSCOMPILING)
  find_package(CURL)
endif()
if(CURL_FOUND)
  set(example ${PROJECT_SOURCE_DIR}/examples/edge)
  fedpress_library(curl_http SOURCES ${example}/curl_http.cc LINKS fedpress::edge CURL::libcurl)
  target_include_directories(curl_http PUBLIC ${example})
  fedpress_program(edge_client SOURCES ${example}/client.c LINKS curl_http)
  fedpress_program(probe SOURCES apps/probe.c LINKS curl_http)
  fedpress_program(device_probe SOURCES ${PROJECT_SOURCE_DIR}/bench/device_probe.cc LINKS curl_http)
  target_compile_definitions(device_probe PRIVATE FEDPRESS_LENDS_CURL)
endif()
