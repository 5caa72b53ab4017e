file(MAKE_DIRECTORY ${FEDPRESS_GENERATED_DIR})
# By name and not by imported target, so that a cross build uses the host's.
find_program(FEDPRESS_PROTOC protoc REQUIRED)
if(FEDPRESS_EDGE)
  set(runtime lite:)
else()
  find_program(FEDPRESS_GRPC_PLUGIN grpc_cpp_plugin REQUIRED)
endif()

# All that protoc makes, since the linter reads sources that include it.
add_custom_target(fedpress_protos)

# A library with the code that protoc makes of each PROTO.proto: its MESSAGES, its gRPC STUBS, or both.
function(proto_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "MESSAGES;STUBS" "" "PROTO;SOURCES;LINKS")
  list(TRANSFORM arg_PROTO REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/\\0.proto" OUTPUT_VARIABLE files)
  set(endings "")
  set(flags "")
  if(arg_MESSAGES)
    list(APPEND endings pb.cc pb.h)
    list(APPEND flags --cpp_out=${runtime}${FEDPRESS_GENERATED_DIR})
  endif()
  if(arg_STUBS)
    list(APPEND endings grpc.pb.cc grpc.pb.h)
    list(APPEND flags --grpc_out=${FEDPRESS_GENERATED_DIR}
                      --plugin=protoc-gen-grpc=${FEDPRESS_GRPC_PLUGIN})
  endif()
  set(generated "")
  foreach(name IN LISTS arg_PROTO)
    list(TRANSFORM endings PREPEND ${FEDPRESS_GENERATED_DIR}/proto/${name}. OUTPUT_VARIABLE more)
    list(APPEND generated ${more})
  endforeach()
  add_custom_command(
    OUTPUT ${generated}
    COMMAND ${FEDPRESS_PROTOC} -I ${PROJECT_SOURCE_DIR} ${flags} ${files}
    DEPENDS ${files} ${FEDPRESS_PROTOC})
  fedpress_library(${target}
    SOURCES ${generated} ${arg_SOURCES}
    LINKS fedpress_core ${arg_LINKS} protobuf::libprotobuf)
  add_dependencies(fedpress_protos ${target})
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  # More would double the time to compile these, and no time is spent in them.
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

# The messages are apart from the stubs, so that the client's session links no gRPC.
proto_library(fedpress_messages PROTO enrolment federation MESSAGES SOURCES connect.cc protocol.cc)
if(FEDPRESS_EDGE)
  return()
endif()
proto_library(fedpress_proto PROTO enrolment federation STUBS SOURCES wire.cc
              LINKS fedpress_messages gRPC::grpc++)
if(FEDPRESS_BUILD_SERVER)
  proto_library(fedpress_host_messages PROTO host MESSAGES)
  proto_library(fedpress_host_proto PROTO host STUBS LINKS fedpress_host_messages gRPC::grpc++)
  proto_library(fedpress_etcd_proto PROTO etcd MESSAGES STUBS LINKS gRPC::grpc++)
endif()
