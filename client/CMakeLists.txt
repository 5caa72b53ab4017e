fedpress_library(fedpress_client
  SOURCES app_weights.cc client.cc connection.cc credentials.cc held_model.cc session.cc
          update_encoder.cc
  LINKS fedpress_compression fedpress_proto fedpress_settings)
add_library(fedpress::client ALIAS fedpress_client)
