fedpress_library(fedpress_client_session
  SOURCES app_weights.cc download_log.cc first_model.cc frozen_cache.cc held_jobs.cc held_model.cc
          held_model_download.cc held_tensor.cc open_task.cc outbox.cc private_report.cc
          private_update.cc published_copy.cc residuals.cc retry.cc round_limit.cc
          secure_delivery.cc session.cc
          session_check_in.cc session_published.cc session_task.cc state_file.cc state_folder.cc
          statement_check.cc stored_tensor.cc task_checks.cc tensor_store.cc update_encoder.cc
          update_file.cc update_values.cc
  LINKS fedpress_client_transport fedpress_privacy)
