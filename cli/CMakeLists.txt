file(GLOB sources CONFIGURE_DEPENDS *.cc)
fedpress_program(fedpress
  SOURCES ${sources}
  LINKS fedpress_server_process fedpress_client_http CLI11::CLI11)
target_compile_definitions(fedpress PRIVATE FEDPRESS_VERSION="${PROJECT_VERSION}")
