# The server's layers, from the bottom up. Each is a folder and a library, and may use only those
# before it; cmake/check_layers.py reads this list, and refuses an include that points up.
# docs/explanation/architecture.md says what each is for.

# server_layer(folder LIBRARIES...). The doors within transport/ are layers of their own.
set(below fedpress_privacy)
macro(server_layer folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cc)
  if(${folder} STREQUAL transport)
    list(FILTER sources EXCLUDE REGEX /transport/[a-z]+/[a-z_]+\\.cc$)
  endif()
  string(REPLACE transport/ "" layer fedpress_server_${folder})
  fedpress_library(${layer} SOURCES ${sources} LINKS ${below} ${ARGN})
  set(below ${layer})
endmacro()

# These need no gRPC, so ThreadSanitizer can check them.
server_layer(system)
server_layer(accounting)
find_package(Eigen3 CONFIG REQUIRED)
target_link_libraries(fedpress_server_accounting PRIVATE Eigen3::Eigen)
server_layer(scheduling)
server_layer(auth PkgConfig::utf8proc)
server_layer(storage)
server_layer(aggregation)
server_layer(config)
server_layer(telemetry PkgConfig::prometheus spdlog::spdlog)
server_layer(enrolment PkgConfig::cjose PkgConfig::httplib)
server_layer(transfer)
server_layer(modes)
server_layer(publishing)
server_layer(job)
server_layer(relay)
server_layer(api)
server_layer(host)
server_layer(backup)

if(FEDPRESS_WITH_GRPC)
  # The dashboard's files go into the program.
  find_file(FEDPRESS_CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED
            NO_CMAKE_FIND_ROOT_PATH DOC "Chart.js 3 or 4, as one script")
  set(web_names page style script chart)
  set(web_paths monitor/web/index.html monitor/web/style.css monitor/web/page.js ${FEDPRESS_CHART_JS})
  foreach(name path IN ZIP_LISTS web_names web_paths)
    file(READ ${path} ${name})
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${web_paths})
  configure_file(monitor/web_files.h.in ${FEDPRESS_GENERATED_DIR}/monitor/web_files.h @ONLY)

  server_layer(monitor)
  server_layer(admin fedpress_host_messages)
  server_layer(transport fedpress_messages)
  server_layer(transport/https Boost::headers OpenSSL::SSL)
  # Boost 1.74 does not know that Clang has coroutines.
  target_compile_definitions(fedpress_server_https
                             PRIVATE BOOST_ASIO_HAS_CO_AWAIT=1 BOOST_ASIO_HAS_STD_COROUTINE=1)
  # Boost is slow to compile, so the files that use it are a batch of their own.
  set_target_properties(fedpress_server_https PROPERTIES UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP door)
  set_source_files_properties(transport/https/http_connection.cc transport/https/http_server.cc
                              PROPERTIES UNITY_GROUP boost)
  # A relay is a client to its root.
  server_layer(transport/grpc fedpress_client_session fedpress_client_grpc fedpress_host_proto
               gRPC::grpc++_reflection)
  server_layer(process fedpress_client_credentials fedpress_etcd_proto)
  if(gRPC_VERSION VERSION_GREATER_EQUAL 1.65)
    target_link_libraries(fedpress_server_grpc
                          PUBLIC absl::log_globals absl::log_initialize absl::log_sink_registry)
  endif()
endif()
