fedpress_library(fedpress_client_enrolment
  SOURCES enrolling_transport.cc identity_folder.cc identity_keeper.cc
  LINKS fedpress_client_transport)
