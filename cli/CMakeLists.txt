fedpress_program(fedpress
  SOURCES codecs.cc enroll.cc export.cc init.cc main.cc serve.cc status.cc
  LINKS fedpress_client fedpress_server CLI11::CLI11)
target_compile_definitions(fedpress PRIVATE FEDPRESS_VERSION="${PROJECT_VERSION}")
