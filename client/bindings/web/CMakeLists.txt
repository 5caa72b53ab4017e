# The npm package, in the build's folder `package`: the WebAssembly module and the typed API over it.

set(package ${PROJECT_BINARY_DIR}/package)

# It exports the functions that its declarations list.
file(READ native.d.ts declarations)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS native.d.ts)
string(REGEX MATCHALL "\n  _[a-z_]+" functions "${declarations}")
list(TRANSFORM functions STRIP)
list(JOIN functions , functions)

fedpress_program(fedpress_web SOURCES web_api.cc LINKS fedpress_client)
set_target_properties(fedpress_web PROPERTIES OUTPUT_NAME native RUNTIME_OUTPUT_DIRECTORY ${package})
target_link_options(fedpress_web PRIVATE
  $<$<CONFIG:MinSizeRel>:-Oz> --no-entry -sEXPORT_ES6 -sENVIRONMENT=web,worker,node -sFILESYSTEM=0
  -sASYNCIFY -sALLOW_MEMORY_GROWTH -sINITIAL_HEAP=1MB -sEXPORTED_FUNCTIONS=${functions}
  -sEXPORTED_RUNTIME_METHODS=HEAPU8,UTF8ToString,stringToNewUTF8)
# Asyncify makes every function that has an indirect call able to pause, at twice the size. These
# parts never call back into code that waits. They are left out by name, so none of their
# functions may be merged with an equal one that does.
set(never_wait mbedtls_ ZSTD_ fmt:: toml:: nlohmann:: google:: flatbuffers::)
foreach(name basic_string basic_ostream basic_istream locale:: money_ num_ time_)
  list(APPEND never_wait std::__2::${name})
endforeach()
foreach(name v1:: kernels:: rans:: low_rank::TensorPlan:: low_rank::Factors:: low_rank::LeadingPairs
             CodecParams:: ParseCodecSpec ParseManifest QuantChunk:: TensorType:: TomlReader::
             schema:: internal::DescribeTensors)
  list(APPEND never_wait fedpress::${name})
endforeach()
list(JOIN never_wait "*," never_wait)
target_link_options(fedpress_web PRIVATE
  -sBINARYEN_EXTRA_PASSES=--skip-pass=duplicate-function-elimination
  "-sASYNCIFY_REMOVE=${never_wait}*")

find_program(FEDPRESS_TSC tsc REQUIRED)
file(GLOB scripts CONFIGURE_DEPENDS *.ts)
add_custom_command(
  OUTPUT ${package}/index.js
  COMMAND ${FEDPRESS_TSC} --project ${CMAKE_CURRENT_SOURCE_DIR} --outDir ${package}
  DEPENDS ${scripts} tsconfig.json)
add_custom_target(fedpress_package ALL DEPENDS ${package}/index.js fedpress_web)
configure_file(package.json.in ${package}/package.json @ONLY)
file(COPY ${PROJECT_SOURCE_DIR}/LICENSE ${FEDPRESS_NOTICES} native.d.ts DESTINATION ${package})
