# What every build has. The edge library adds its system's files, and the others what the tools need.
set(sources broadcast.cc config.cc config_json.cc file.cc hash.cc json_scanner.cc numeric.cc
            report.cc safetensors_format.cc tensor.cc tensor_type.cc text.cc text_file.cc
            platform/entropy.cc platform/shared_library.cc)
if(EMSCRIPTEN)
  list(APPEND sources platform/fiber.cc platform/web_file.cc)
elseif(WIN32)
  list(APPEND sources platform/standard_file.cc platform/windows_file.cc)
  # Windows' headers define macros with common names.
  set_source_files_properties(address.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
else()
  list(APPEND sources platform/posix_file.cc platform/standard_file.cc)
endif()
if(NOT FEDPRESS_EDGE)
  list(APPEND sources foreign_formats.cc model_file.cc platform/linux_file.cc safetensors.cc
                      thread_pool.cc)
endif()
fedpress_library(fedpress_core
  SOURCES ${sources}
  LINKS fmt::fmt nlohmann_json::nlohmann_json PkgConfig::xxhash Threads::Threads ${CMAKE_DL_LIBS})
if(WIN32)
  target_link_libraries(fedpress_core PUBLIC bcrypt ws2_32)
endif()

# What job files and credentials are made of. Apart, so that the codecs need none of it.
if(FEDPRESS_EDGE)
  set(backend SOURCES mbedtls/certificate.cc mbedtls/crypto.cc LINKS mbedtls::mbedtls)
else()
  set(backend SOURCES network.cc openssl/certificate.cc openssl/crypto.cc openssl/pem.cc
                      openssl/system_authorities.cc toml_overrides.cc LINKS OpenSSL::Crypto)
endif()
fedpress_library(fedpress_settings
  SOURCES address.cc certificate.cc crypto.cc http.cc toml_parser.cc toml_reader.cc
  LINKS fedpress_core tomlplusplus::tomlplusplus
  ${backend})
