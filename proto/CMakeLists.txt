file(MAKE_DIRECTORY ${FEDPRESS_GENERATED_DIR})
# By name and not by imported target, so that a cross build uses the host's.
find_program(FEDPRESS_PROTOC protoc REQUIRED)
find_program(FEDPRESS_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)

# proto_library(target name SOURCES...), from name.proto.
function(proto_library target name)
  set(stem ${FEDPRESS_GENERATED_DIR}/proto/${name})
  set(generated ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
  add_custom_command(
    OUTPUT ${generated}
    COMMAND ${FEDPRESS_PROTOC} -I ${PROJECT_SOURCE_DIR} --cpp_out=${FEDPRESS_GENERATED_DIR}
            --grpc_out=${FEDPRESS_GENERATED_DIR} --plugin=protoc-gen-grpc=${FEDPRESS_GRPC_PLUGIN}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    DEPENDS ${name}.proto)
  fedpress_library(${target}
    SOURCES ${generated} ${ARGN}
    LINKS fedpress_core gRPC::grpc++ protobuf::libprotobuf)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  # More would double the time to compile these, and no time is spent in them.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

proto_library(fedpress_proto federation wire.cc)
if(FEDPRESS_BUILD_SERVER)
  proto_library(fedpress_etcd_proto etcd)
endif()
