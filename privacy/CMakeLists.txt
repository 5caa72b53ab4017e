if(FEDPRESS_EDGE)
  set(own mbedtls/primitives.cc mbedtls/shamir.cc)
else()
  set(own openssl/primitives.cc openssl/shamir.cc secure_server.cc)
endif()
fedpress_library(fedpress_privacy
  SOURCES discrete_gaussian.cc exact_sums.cc grid.cc masks.cc noise.cc noise_share.cc
          report_sums.cc ring.cc rotation.cc round_keys.cc rounded_update.cc secure_client.cc ${own}
  LINKS fedpress_compression fedpress_settings)
