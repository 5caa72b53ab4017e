fedpress_library(fedpress_client_http
  SOURCES http_server_link.cc http_transport.cc piece_fetcher.cc round_trip.cc
  LINKS fedpress_client_transport fedpress_compression)
