# fedpress::edge, which shows only the C API, and the files that install it.

# A shared library of the SDK and SOURCES that exports nothing but the functions in EXPORTS.
function(fedpress_edge_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;EXPORTS")
  add_library(${target} SHARED ${arg_SOURCES})
  set(file ${FEDPRESS_GENERATED_DIR}/${target}.exports)
  set(names ${arg_EXPORTS})
  if(WIN32)
    list(JOIN names "\n" lines)
    file(CONFIGURE OUTPUT ${file}.def CONTENT "EXPORTS\n${lines}\n")
    target_sources(${target} PRIVATE ${file}.def)
    target_link_options(${target} PRIVATE LINKER:--gc-sections)
  elseif(APPLE)
    # Zig's linker takes no list of exports, so here all else is hidden when it is compiled.
    list(TRANSFORM names PREPEND LINKER:-u,_)
    target_link_options(${target} PRIVATE ${names} LINKER:-dead_strip)
  else()
    file(CONFIGURE OUTPUT ${file} CONTENT "{ global: ${names}; local: *; };\n")
    list(TRANSFORM names PREPEND LINKER:-u,)
    target_link_options(${target} PRIVATE ${names}
                        LINKER:--gc-sections,--no-undefined,--version-script=${file})
  endif()
  target_link_libraries(${target} PRIVATE fedpress_client)
  fedpress_configure(${target})
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                             ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endfunction()

file(READ include/fedpress/c_api.h header)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/fedpress/c_api.h)
string(REGEX MATCHALL "fedpress_[a-z_]+\\(" functions "${header}")
list(TRANSFORM functions REPLACE "\\($" "")
list(REMOVE_DUPLICATES functions)

if(FEDPRESS_SHARED)
  file(CONFIGURE OUTPUT ${FEDPRESS_GENERATED_DIR}/empty.cc CONTENT "")
  fedpress_edge_library(fedpress-edge SOURCES ${FEDPRESS_GENERATED_DIR}/empty.cc EXPORTS ${functions})
  if(ZIG_TARGET)
    target_sources(fedpress-edge PRIVATE cmake/edge/no_demangler.cc)
  endif()
  set_target_properties(fedpress-edge PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} INTERFACE_COMPILE_FEATURES "")
  if(IOS)
    set_target_properties(fedpress-edge PROPERTIES
      FRAMEWORK ON OUTPUT_NAME fedpress PUBLIC_HEADER include/fedpress/c_api.h
      MACOSX_FRAMEWORK_IDENTIFIER fedpress.edge
      MACOSX_FRAMEWORK_BUNDLE_VERSION ${PROJECT_VERSION}
      MACOSX_FRAMEWORK_SHORT_VERSION_STRING ${PROJECT_VERSION})
  endif()
elseif(WIN32 OR APPLE)
  message(FATAL_ERROR "For this system the edge library is a shared one; set FEDPRESS_SHARED")
else()
  # One object in which all else is local, so that an app can have its own protobuf or Mbed TLS.
  set(archives client client_credentials client_enrolment client_session client_http
               client_transport privacy messages settings compression core edge_fmt edge_hwy
               edge_mbedtls edge_protobuf edge_zstd)
  list(TRANSFORM archives REPLACE ".+" "$<TARGET_FILE:fedpress_\\0>")
  list(TRANSFORM functions PREPEND --undefined= OUTPUT_VARIABLE roots)
  set(object ${FEDPRESS_GENERATED_DIR}/fedpress-edge.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_LINKER} -r -o ${object} --gc-sections --force-group-allocation ${roots}
            --start-group ${archives} --end-group
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=fedpress_* --strip-unneeded ${object}
    DEPENDS ${archives} VERBATIM)
  add_library(fedpress-edge STATIC ${object})
  target_link_libraries(fedpress-edge INTERFACE ${CMAKE_THREAD_LIBS_INIT} ${CMAKE_DL_LIBS})
  target_include_directories(fedpress-edge INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                     $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set_target_properties(fedpress-edge PROPERTIES LINKER_LANGUAGE CXX)
endif()
set_target_properties(fedpress-edge PROPERTIES EXPORT_NAME edge)
add_library(fedpress::edge ALIAS fedpress-edge)

if(FEDPRESS_EDGE_JNI)
  add_subdirectory(client/bindings/jvm)
endif()

if(FEDPRESS_INSTALL)
  install(TARGETS fedpress-edge EXPORT fedpress-edge FRAMEWORK DESTINATION .)
  install(EXPORT fedpress-edge NAMESPACE fedpress:: FILE fedpress-edge-config.cmake
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/fedpress-edge)
  install(FILES include/fedpress/c_api.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/fedpress)
  install(DIRECTORY examples/edge/ DESTINATION example)
  install(FILES LICENSE ${FEDPRESS_NOTICES} DESTINATION .)
  if(ZIG_TARGET)
    install(FILES cmake/edge/zig.cmake DESTINATION .)
  endif()
endif()
