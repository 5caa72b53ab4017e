# Built outside the checkout, against the unpacked archive in ARCHIVE.
cmake_minimum_required(VERSION 3.25)
project(apps C CXX)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_subdirectory(${ARCHIVE}/example example)
add_executable(probe probe.c)
target_link_libraries(probe PRIVATE curl_http)
