fedpress_library(fedpress_privacy
  SOURCES accountant.cc grid.cc masks.cc noise.cc primitives.cc ring.cc rotation.cc round_keys.cc
          rounded_update.cc secure_client.cc secure_server.cc shamir.cc
  LINKS fedpress_compression fedpress_settings)
