# Everything that needs no gRPC, so that ThreadSanitizer can check it.
fedpress_library(fedpress_coordinator
  SOURCES coordinator.cc job_runner.cc negotiator.cc round_log.cc served_version.cc ticket.cc
          upload.cc upload_desk.cc
          aggregation/fold.cc
          download/encoded_model.cc download/frame_stream.cc download/patcher.cc
          job/job_config.cc job/job_tensors.cc
          round/lobby.cc round/round.cc
          store/crypto.cc store/records.cc store/snapshot.cc store/spool.cc store/store.cc
  LINKS fedpress_compression fedpress_settings OpenSSL::Crypto spdlog::spdlog)

if(FEDPRESS_WITH_GRPC)
  fedpress_library(fedpress_server
    SOURCES server.cc monitor/monitor.cc rpc/certificates.cc rpc/service.cc
    LINKS fedpress_coordinator fedpress_proto gRPC::grpc++_reflection PkgConfig::httplib)
endif()
