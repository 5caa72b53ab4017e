# Apart, so that the program reads credentials without linking libcurl.
fedpress_library(fedpress_client_credentials
  SOURCES credentials.cc
  LINKS fedpress_client_transport fedpress_compression)

# The whole SDK. Every function that a public library exports must be in these two archives.
fedpress_library(fedpress_client
  SOURCES c/c_api.cc c/c_hooks.cc client.cc
  LINKS fedpress_client_credentials fedpress_client_enrolment fedpress_client_session
        fedpress_client_http)
if(FEDPRESS_EDGE)
  target_sources(fedpress_client PRIVATE make_edge_transport.cc)
else()
  target_sources(fedpress_client PRIVATE make_any_transport.cc released_abi.cc)
  target_link_libraries(fedpress_client PUBLIC fedpress_client_curl fedpress_client_grpc)
  # It has a second ClientOptions, which no other file may see.
  set_source_files_properties(released_abi.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
