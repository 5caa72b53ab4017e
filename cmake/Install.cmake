# `cmake --install` and `cpack`: the program, the SDK, and the files that find it.

include(CMakePackageConfigHelpers)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fedpress)

set(libraries compression)
set(archives fedpress_compression fedpress_core)
if(FEDPRESS_WITH_GRPC)
  list(APPEND libraries client)
  # In the order in which a linker needs them.
  set(client_archives fedpress_client fedpress_client_credentials fedpress_client_enrolment
                      fedpress_client_session
                      fedpress_client_http fedpress_client_curl fedpress_client_grpc
                      fedpress_client_transport fedpress_privacy fedpress_proto fedpress_messages
                      fedpress_settings)
  list(APPEND archives ${client_archives})
endif()
list(TRANSFORM libraries PREPEND fedpress- OUTPUT_VARIABLE targets)
if(NOT FEDPRESS_SHARED)
  list(APPEND targets ${archives})
  install(FILES cmake/Dependencies.cmake DESTINATION ${config_dir})
endif()

install(TARGETS ${targets} EXPORT fedpress)
install(EXPORT fedpress NAMESPACE fedpress:: FILE targets.cmake DESTINATION ${config_dir})
install(DIRECTORY include/fedpress TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
if(TARGET fedpress)
  install(TARGETS fedpress)
  install(FILES cmake/fedpress@.service DESTINATION lib/systemd/system)
  install(FILES docker/alerts.yaml DESTINATION ${CMAKE_INSTALL_DATADIR}/fedpress)
endif()

# Every later release serves a program written for an earlier one.
configure_file(cmake/fedpress-config.cmake.in fedpress-config.cmake @ONLY)
write_basic_package_version_file(fedpress-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/fedpress-config.cmake
              ${PROJECT_BINARY_DIR}/fedpress-config-version.cmake DESTINATION ${config_dir})

# The pkg-config files find the prefix from their own place, so an installation may be moved.
file(RELATIVE_PATH pc_to_prefix /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
if(FEDPRESS_SHARED)
  set(compression_libs -lfedpress-compression)
  set(client_libs -lfedpress-client)
  set(client_requires fedpress-compression)
else()
  set(compression_libs "-lfedpress_compression -lfedpress_core -lstdc++ -lm")
  set(compression_requires "fmt libhwy libxxhash libzstd")
  list(TRANSFORM client_archives PREPEND -l OUTPUT_VARIABLE client_libs)
  list(JOIN client_libs " " client_libs)
  set(client_requires "fedpress-compression grpc++ libcurl protobuf openssl tomlplusplus")
endif()
foreach(name IN LISTS libraries)
  set(libs ${${name}_libs})
  set(requires ${${name}_requires})
  configure_file(cmake/fedpress.pc.in fedpress-${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/fedpress-${name}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The fedpress maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Federated-learning server and edge SDK")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "The fedpress program, and the SDK for C and C++.")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_STRIP_FILES ON)
include(CPack)
