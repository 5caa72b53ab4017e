set(stem ${FEDPRESS_GENERATED_DIR}/proto/federation)
set(generated ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
file(MAKE_DIRECTORY ${FEDPRESS_GENERATED_DIR})
add_custom_command(
  OUTPUT ${generated}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out=${FEDPRESS_GENERATED_DIR}
          --grpc_out=${FEDPRESS_GENERATED_DIR}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          ${CMAKE_CURRENT_SOURCE_DIR}/federation.proto
  DEPENDS federation.proto)

fedpress_library(fedpress_proto
  SOURCES ${generated} wire.cc
  LINKS fedpress_core gRPC::grpc++ protobuf::libprotobuf)
