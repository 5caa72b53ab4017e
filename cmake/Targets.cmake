# How every fedpress target is compiled.

include(GNUInstallDirs)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Sources are compiled in batches, since the libraries' headers take most of the time.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(FEDPRESS_GENERATED_DIR ${PROJECT_BINARY_DIR}/generated)

if(FEDPRESS_SANITIZERS)
  add_compile_options(-fsanitize=${FEDPRESS_SANITIZERS} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${FEDPRESS_SANITIZERS})
endif()

function(fedpress_configure target)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
                                       PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${FEDPRESS_GENERATED_DIR})
  target_compile_features(${target} PUBLIC cxx_std_20)
  # A fused multiply-add rounds once instead of twice, which would make results depend on the CPU.
  target_compile_options(${target} PRIVATE -ffp-contract=off -Wall -Wextra
                                           -Wno-missing-field-initializers)
  # GCC 12 reports these falsely inside the standard library's strings and optionals.
  target_compile_options(${target} PRIVATE
                         $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict -Wno-maybe-uninitialized>)
endfunction()

# fedpress_library(name SOURCES ... LINKS ...), and the same for a program.
function(fedpress_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_library(${target} STATIC ${arg_SOURCES})
  target_link_libraries(${target} PUBLIC ${arg_LINKS})
  fedpress_configure(${target})
endfunction()

function(fedpress_program target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINKS")
  add_executable(${target} ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE ${arg_LINKS})
  fedpress_configure(${target})
endfunction()
