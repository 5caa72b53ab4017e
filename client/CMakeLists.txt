# The session and the gRPC transport use only the transport interface, and not each other. The
# bindings put them together.
add_subdirectory(transport)
add_subdirectory(session)
add_subdirectory(transport/grpc)
add_subdirectory(bindings)
