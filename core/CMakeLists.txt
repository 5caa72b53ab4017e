fedpress_library(fedpress_core
  SOURCES broadcast.cc config.cc file.cc foreign_formats.cc hash.cc json_scanner.cc model_file.cc
          numeric.cc report.cc safetensors.cc safetensors_format.cc tensor.cc tensor_type.cc text.cc
          text_file.cc thread_pool.cc
  LINKS fmt::fmt nlohmann_json::nlohmann_json PkgConfig::xxhash Threads::Threads)

# What job files and credentials are made of. Apart, so that the codecs need none of it.
fedpress_library(fedpress_settings
  SOURCES address.cc crypto.cc http.cc network.cc pem.cc signature.cc toml_overrides.cc
          toml_parser.cc toml_reader.cc
  LINKS fedpress_core OpenSSL::Crypto tomlplusplus::tomlplusplus)
