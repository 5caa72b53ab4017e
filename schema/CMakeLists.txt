set(schemas capabilities.fbs chunk.fbs compress_type.fbs manifest.fbs)
list(TRANSFORM schemas REPLACE "(.+)\\.fbs" "${FEDPRESS_GENERATED_DIR}/schema/\\1_generated.h"
     OUTPUT_VARIABLE headers)
find_program(FEDPRESS_FLATC flatc REQUIRED)
set(flatc ${FEDPRESS_FLATC} --cpp --scoped-enums --reflect-types -o ${FEDPRESS_GENERATED_DIR}/schema)
add_custom_command(
  OUTPUT ${headers}
  COMMAND ${flatc} ${schemas}
  DEPENDS ${schemas} ${FEDPRESS_FLATC}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
# These get structs of their own too.
set(message_headers ${FEDPRESS_GENERATED_DIR}/schema/published_generated.h
                    ${FEDPRESS_GENERATED_DIR}/schema/relay_generated.h
                    ${FEDPRESS_GENERATED_DIR}/schema/secure_generated.h)
add_custom_command(
  OUTPUT ${message_headers}
  COMMAND ${flatc} --gen-object-api published.fbs relay.fbs secure.fbs
  DEPENDS published.fbs relay.fbs secure.fbs ${FEDPRESS_FLATC}
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
add_custom_target(fedpress_schema DEPENDS ${headers} ${message_headers})
