# cmake -B build -DCMAKE_PREFIX_PATH=<the unpacked archive of the edge library>
cmake_minimum_required(VERSION 3.25)
project(edge_example C CXX)

find_package(fedpress-edge CONFIG REQUIRED)
find_package(CURL 7.84 REQUIRED)

add_library(curl_http STATIC curl_http.cc)
target_compile_features(curl_http PRIVATE cxx_std_17)
target_include_directories(curl_http PUBLIC .)
target_link_libraries(curl_http PUBLIC fedpress::edge PRIVATE CURL::libcurl)
if(WIN32)
  target_sources(curl_http INTERFACE utf8.rc)
endif()

add_executable(edge_client client.c)
target_link_libraries(edge_client PRIVATE curl_http)
