find_package(benchmark CONFIG REQUIRED)

fedpress_program(codec_bench SOURCES codec_bench.cc LINKS fedpress_compression benchmark::benchmark)

if(FEDPRESS_WITH_GRPC)
  fedpress_program(load_client SOURCES load_client.cc LINKS fedpress_client CLI11::CLI11)
  fedpress_program(device_probe SOURCES device_probe.cc LINKS fedpress::client)
  fedpress_program(bare_grpc SOURCES bare_grpc.cc LINKS fedpress_proto CLI11::CLI11)
endif()

if(TARGET fashion_mnist)
  find_package(Eigen3 CONFIG REQUIRED)
  add_executable(niid_bench niid/lenet.cc niid/main.cc)
  target_include_directories(niid_bench PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(niid_bench PRIVATE fashion_mnist fedpress::client Eigen3::Eigen)
  if(FEDPRESS_NATIVE_EXAMPLES)
    target_compile_options(niid_bench PRIVATE -march=native -ffp-contract=fast)
  endif()
endif()
