find_package(benchmark CONFIG REQUIRED)

fedpress_program(codec_bench SOURCES codec_bench.cc LINKS fedpress_compression benchmark::benchmark)

if(TARGET fashion_mnist)
  find_package(Eigen3 CONFIG REQUIRED)
  add_executable(niid_bench niid/lenet.cc niid/main.cc)
  target_include_directories(niid_bench PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(niid_bench PRIVATE fashion_mnist fedpress::client Eigen3::Eigen)
  if(FEDPRESS_NATIVE_EXAMPLES)
    target_compile_options(niid_bench PRIVATE -march=native -ffp-contract=fast)
  endif()
endif()
