fedpress_library(fedpress_client_curl
  SOURCES curl_client.cc
  LINKS fedpress_client_transport CURL::libcurl)
