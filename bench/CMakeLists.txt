find_package(benchmark CONFIG REQUIRED)

fedpress_program(codec_bench SOURCES codec_bench.cc LINKS fedpress_compression benchmark::benchmark)
