fedpress_program(fedpress
  SOURCES admin_connection.cc codec_trials.cc codecs.cc enroll.cc enroll_options.cc export.cc
          health.cc identity_files.cc init.cc invite.cc
          job_arguments.cc log.cc main.cc mapping_faults.cc names_file.cc pause.cc
          relay.cc renew.cc revoke.cc rollback.cc serve.cc serving.cc status.cc status_csv.cc
          status_watch.cc stop_signals.cc
  LINKS fedpress_server_process CLI11::CLI11)
target_compile_definitions(fedpress PRIVATE FEDPRESS_VERSION="${PROJECT_VERSION}")
