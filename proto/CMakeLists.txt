set(stem ${FEDPRESS_GENERATED_DIR}/proto/federation)
set(generated ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
file(MAKE_DIRECTORY ${FEDPRESS_GENERATED_DIR})
# By name and not by imported target, so that a cross build uses the host's.
find_program(FEDPRESS_PROTOC protoc REQUIRED)
find_program(FEDPRESS_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
add_custom_command(
  OUTPUT ${generated}
  COMMAND ${FEDPRESS_PROTOC} -I ${PROJECT_SOURCE_DIR} --cpp_out=${FEDPRESS_GENERATED_DIR}
          --grpc_out=${FEDPRESS_GENERATED_DIR}
          --plugin=protoc-gen-grpc=${FEDPRESS_GRPC_PLUGIN}
          ${CMAKE_CURRENT_SOURCE_DIR}/federation.proto
  DEPENDS federation.proto)

fedpress_library(fedpress_proto
  SOURCES ${generated} wire.cc
  LINKS fedpress_core gRPC::grpc++ protobuf::libprotobuf)
set_target_properties(fedpress_proto PROPERTIES UNITY_BUILD OFF)
