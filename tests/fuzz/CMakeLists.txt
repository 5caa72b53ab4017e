# Without libFuzzer they are built all the same, so that every build shows that they still link.
foreach(name capabilities codecs enrolment frames http low_rank safetensors secure specs state_files)
  if(FEDPRESS_SANITIZERS MATCHES fuzzer)
    add_executable(fuzz_${name} ${name}.cc fuzz.cc)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} MODULE ${name}.cc fuzz.cc)
    target_link_options(fuzz_${name} PRIVATE LINKER:--no-undefined)
  endif()
  fedpress_configure(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE fedpress_privacy)
endforeach()

target_link_libraries(fuzz_enrolment PRIVATE fedpress_server_enrolment)
target_sources(fuzz_http PRIVATE
  ../../proto/connect.cc ../../server/auth/vouchers.cc ../../server/transport/https/forwarding.cc)
target_sources(fuzz_state_files PRIVATE
  ../../client/session/state_file.cc ../../server/accounting/buffered_toeplitz.cc
  ../../server/storage/records.cc ../../server/storage/round_statistics.cc
  ../../server/storage/spool.cc)
target_compile_definitions(fuzz_state_files PRIVATE
                           SAMPLE_FOLDER="${PROJECT_SOURCE_DIR}/tests/samples/format-1")
