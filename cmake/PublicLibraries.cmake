# The two libraries that apps link: fedpress::compression (tensors, safetensors and codecs) and
# fedpress::client. Each is a front for the internal archives, which the program and the tests use
# directly.

# `archives` hold its public functions. A shared library exports what cmake/<name>.map lists.
function(fedpress_public_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ARCHIVES;NEEDS")
  set(target fedpress-${name})
  if(FEDPRESS_SHARED)
    set(exports ${PROJECT_SOURCE_DIR}/cmake/${name}.map)
    file(CONFIGURE OUTPUT ${FEDPRESS_GENERATED_DIR}/empty.cc CONTENT "")
    add_library(${target} SHARED ${FEDPRESS_GENERATED_DIR}/empty.cc)
    fedpress_configure(${target})
    list(TRANSFORM arg_ARCHIVES REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE files)
    list(JOIN files "," files)
    target_link_options(${target} PRIVATE
      "LINKER:--whole-archive,${files},--no-whole-archive"
      "LINKER:--version-script=${exports},--no-undefined,--as-needed")
    # The internal archives come first, so that its own calls never go to the other library.
    target_link_libraries(${target} PRIVATE ${arg_ARCHIVES} PUBLIC ${arg_NEEDS})
    set_target_properties(${target} PROPERTIES
      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports}
      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} INSTALL_RPATH "$ORIGIN")
  else()
    add_library(${target} INTERFACE)
    target_link_libraries(${target} INTERFACE ${arg_ARCHIVES})
  endif()
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  add_library(fedpress::${name} ALIAS ${target})
endfunction()

fedpress_public_library(compression ARCHIVES fedpress_compression fedpress_core)
if(FEDPRESS_WITH_GRPC)
  fedpress_public_library(client ARCHIVES fedpress_client fedpress_client_credentials
                          NEEDS fedpress-compression)
endif()
