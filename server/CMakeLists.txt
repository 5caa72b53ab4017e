# Everything that needs no gRPC, so that ThreadSanitizer can check it.
fedpress_library(fedpress_coordinator
  SOURCES command.cc coordinator.cc disk_need.cc evaluation.cc job_runner.cc negotiator.cc
          round_closer.cc round_log.cc round_opener.cc served_version.cc start_up.cc ticket.cc
          upload.cc upload_desk.cc
          admission/listener.cc admission/sockets.cc admission/transfer_queue.cc
          aggregation/cohort.cc aggregation/external_rule.cc aggregation/fold.cc
          aggregation/strategies/built_in.cc aggregation/strategies/external.cc
          aggregation/strategies/fedavg.cc aggregation/strategies/fedavgm.cc
          aggregation/strategies/fedbuff.cc aggregation/strategies/fedopt.cc
          aggregation/strategies/robust.cc
          cluster/mirror.cc cluster/partial_sum.cc cluster/relay_desk.cc cluster/relay_runner.cc
          download/download_warnings.cc download/encoded_model.cc download/frame_stream.cc
          download/patcher.cc download/shared_model.cc
          identity/certificates.cc identity/gatekeeper.cc identity/live_revocations.cc
          identity/names.cc identity/names_file.cc identity/revocations.cc identity/tls_config.cc
          job/cluster_config.cc job/job_config.cc job/job_tensors.cc job/misplaced_keys.cc
          job/privacy_config.cc job/requirements.cc job/rule_matching.cc job/task_config.cc
          job/version.cc
          monitor/activity.cc monitor/dashboard.cc monitor/instruments.cc monitor/job_status.cc
          monitor/layer_report.cc
          privacy/kept_privacy.cc privacy/masked_sum.cc privacy/participation.cc
          privacy/privacy_terms.cc privacy/private_sum.cc privacy/secure_desk.cc
          round/lobby.cc round/round.cc
          store/housekeeping.cc store/record_search.cc store/records.cc store/snapshot.cc
          store/spare_files.cc store/spool.cc store/store.cc store/store_opening.cc
  LINKS fedpress_privacy PkgConfig::prometheus PkgConfig::utf8proc spdlog::spdlog)

if(FEDPRESS_WITH_GRPC)
  # The dashboard's files go into the program.
  find_file(FEDPRESS_CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED
            NO_CMAKE_FIND_ROOT_PATH DOC "Chart.js 3 or 4, as one script")
  set(web_names page style script chart)
  set(web_paths monitor/web/index.html monitor/web/style.css monitor/web/page.js ${FEDPRESS_CHART_JS})
  foreach(name path IN ZIP_LISTS web_names web_paths)
    file(READ ${path} ${name})
  endforeach()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${web_paths})
  configure_file(monitor/web_files.h.in ${FEDPRESS_GENERATED_DIR}/monitor/web_files.h @ONLY)

  fedpress_library(fedpress_server
    SOURCES server.cc
            cluster/etcd_client.cc cluster/etcd_lease.cc cluster/etcd_tls.cc
            cluster/storage_watch.cc
            monitor/http_port.cc monitor/monitor.cc
            rpc/admin_service.cc rpc/live_credentials.cc rpc/process_settings.cc rpc/reception.cc
            rpc/relay_service.cc rpc/service.cc
    LINKS fedpress_coordinator fedpress_etcd_proto fedpress_proto gRPC::grpc++_reflection
          OpenSSL::SSL PkgConfig::httplib)
  if(gRPC_VERSION VERSION_GREATER_EQUAL 1.65)
    target_link_libraries(fedpress_server
                          PUBLIC absl::log_globals absl::log_initialize absl::log_sink_registry)
  endif()
  # A relay is a server to its clients and a client to its root, so it sits above both.
  fedpress_library(fedpress_relay
    SOURCES cluster/relay.cc cluster/root_link.cc
    LINKS fedpress_client fedpress_server)
endif()
