fedpress_library(fedpress_client_transport
  SOURCES connection_options.cc fork_guard.cc
  LINKS fedpress_messages fedpress_settings)
