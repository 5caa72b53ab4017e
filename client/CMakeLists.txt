# The session and the transports use only the transport interface, and not each other. The bindings
# put them together.
add_subdirectory(transport)
add_subdirectory(enrolment)
add_subdirectory(session)
add_subdirectory(transport/http)
if(NOT FEDPRESS_EDGE)
  add_subdirectory(transport/curl)
  add_subdirectory(transport/grpc)
endif()
add_subdirectory(bindings)
