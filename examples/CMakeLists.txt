find_package(Eigen3 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

# The examples see only the public headers, as any app does.
add_library(fashion_mnist STATIC fashion_mnist/dataset.cc fashion_mnist/network.cc)
target_link_libraries(fashion_mnist PUBLIC fedpress::compression PRIVATE Eigen3::Eigen ZLIB::ZLIB)
if(FEDPRESS_NATIVE_EXAMPLES)
  target_compile_options(fashion_mnist PRIVATE -march=native)
endif()

add_executable(fashion_client fashion_mnist/client.cc)
target_link_libraries(fashion_client PRIVATE fashion_mnist fedpress::client)

add_executable(fashion_model fashion_mnist/model_tool.cc)
target_link_libraries(fashion_model PRIVATE fashion_mnist)

add_executable(line_fit_c line_fit/client.c)
target_link_libraries(line_fit_c PRIVATE fedpress::client)

add_executable(line_fit_cpp line_fit/client.cc)
target_link_libraries(line_fit_cpp PRIVATE fedpress::client)
