fedpress_library(fedpress_client
  SOURCES app_weights.cc c_api.cc channel.cc client.cc connection.cc credentials.cc frozen_cache.cc
          held_model.cc held_tensor.cc open_task.cc outbox.cc private_update.cc released_abi.cc
          round_allowance.cc secure_delivery.cc session.cc state_folder.cc task_checks.cc
          tls_diagnosis.cc update_encoder.cc
  LINKS fedpress_privacy fedpress_proto fedpress_settings OpenSSL::SSL)
# It has a second ClientOptions, which no other file may see.
set_source_files_properties(released_abi.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
