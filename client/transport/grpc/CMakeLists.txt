fedpress_library(fedpress_client_grpc
  SOURCES channel.cc grpc_recovery.cc grpc_transport.cc tls_diagnosis.cc verdict.cc
  LINKS fedpress_client_transport fedpress_proto OpenSSL::SSL)
