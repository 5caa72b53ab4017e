# The whole SDK. Every function that libfedpress-client exports must be in this archive.
fedpress_library(fedpress_client
  SOURCES c/c_api.cc client.cc credentials.cc released_abi.cc
  LINKS fedpress_client_session fedpress_client_grpc)
# It has a second ClientOptions, which no other file may see.
set_source_files_properties(released_abi.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
