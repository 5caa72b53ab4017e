find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

# Tests spend their time in the libraries, and compile twice as fast like this.
add_compile_options($<$<CONFIG:Release>:-O0>)

fedpress_library(fedpress_test_support
  SOURCES support/support.cc support/test_job.cc
  LINKS fedpress_coordinator GTest::gmock GTest::gtest_main rapidcheck)

function(fedpress_test target)
  fedpress_program(${target} ${ARGN} fedpress_test_support)
  gtest_discover_tests(${target} DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
endfunction()

fedpress_test(unit_tests
  SOURCES core/numeric_test.cc core/safetensors_test.cc core/utilities_test.cc
          compression/kernels_test.cc compression/quant_test.cc compression/wire_test.cc
          server/coordinator_test.cc server/job_file_test.cc server/round_test.cc
  LINKS)

if(FEDPRESS_WITH_GRPC)
  fedpress_test(federation_tests
    SOURCES federation/averaging_test.cc federation/client_test.cc federation/federation.cc
    LINKS fedpress_client fedpress_server)
endif()
