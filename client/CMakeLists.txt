fedpress_library(fedpress_client
  SOURCES app_weights.cc c_api.cc channel.cc client.cc connection.cc credentials.cc frozen_cache.cc
          held_model.cc held_tensor.cc open_task.cc outbox.cc private_update.cc secure_delivery.cc
          session.cc state_folder.cc tls_diagnosis.cc update_encoder.cc
  LINKS fedpress_privacy fedpress_proto fedpress_settings OpenSSL::SSL)
