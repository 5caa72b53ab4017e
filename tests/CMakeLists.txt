find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

# Tests spend their time in the libraries, and compile twice as fast like this.
if(NOT FEDPRESS_SANITIZERS MATCHES fuzzer)
  add_compile_options($<$<CONFIG:Release,None>:-O0>)
endif()

fedpress_library(fedpress_test_support
  SOURCES support/plain_calls.cc support/support.cc support/test_job.cc
  LINKS fedpress_server_host GTest::gmock GTest::gtest_main rapidcheck)

function(faulty_plugin target name version)
  add_library(${target} MODULE support/faulty_plugin.cc)
  fedpress_configure(${target})
  target_compile_definitions(${target} PRIVATE PLUGIN_NAME="${name}"
                                               PLUGIN_INTERFACE_VERSION=${version})
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden)
endfunction()
faulty_plugin(name_clash_plugin quant 1)
faulty_plugin(other_version_plugin future 2)

foreach(preloaded faulty_disk weak_noise)
  add_library(${preloaded} MODULE support/${preloaded}.cc)
  target_compile_options(${preloaded} PRIVATE -fno-sanitize=all)
  set_target_properties(${preloaded} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()

# A program of all the C++ files in these folders and below them.
function(fedpress_test target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;LINKS")
  list(TRANSFORM arg_FOLDERS APPEND /*.cc)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${arg_FOLDERS})
  fedpress_program(${target} SOURCES ${sources} LINKS ${arg_LINKS} fedpress_test_support)
  add_dependencies(${target} sign_codec name_clash_plugin other_version_plugin)
  target_compile_definitions(${target} PRIVATE
    SIGN_CODEC_LIBRARY="$<TARGET_FILE:sign_codec>"
    SOURCE_FOLDER="${PROJECT_SOURCE_DIR}"
    NAME_CLASH_LIBRARY="$<TARGET_FILE:name_clash_plugin>"
    OTHER_VERSION_LIBRARY="$<TARGET_FILE:other_version_plugin>")
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300 LABELS ${target})
endfunction()

fedpress_test(codec_tests FOLDERS core compression)
fedpress_test(server_tests FOLDERS server privacy)
# A program apart, since it replaces parts of the C library.
fedpress_test(simulation_tests FOLDERS simulation)

if(FEDPRESS_WITH_GRPC)
  # That this links shows that the session needs no gRPC.
  fedpress_test(session_tests FOLDERS client/session LINKS fedpress_client_session)
  fedpress_test(federation_tests FOLDERS federation LINKS fedpress_server_process fedpress_client)
  gtest_discover_tests(federation_tests DISCOVERY_MODE PRE_TEST TEST_SUFFIX /http
                       TEST_FILTER -AppHooks.*
                       PROPERTIES TIMEOUT 300 ENVIRONMENT FEDPRESS_TEST_OVER_HTTP=1)
  fedpress_program(memory_probe SOURCES support/memory_probe.cc LINKS fedpress_client)
endif()

add_subdirectory(fuzz)
