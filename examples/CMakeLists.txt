find_package(Eigen3 CONFIG REQUIRED)
find_package(ZLIB REQUIRED)

# The examples see only the public headers, as any app does.
add_library(fashion_mnist STATIC fashion_mnist/dataset.cc fashion_mnist/network.cc)
target_link_libraries(fashion_mnist PUBLIC fedpress_core PRIVATE Eigen3::Eigen ZLIB::ZLIB)
if(FEDPRESS_NATIVE_EXAMPLES)
  target_compile_options(fashion_mnist PRIVATE -march=native)
endif()

add_executable(fashion_client fashion_mnist/client.cc)
target_link_libraries(fashion_client PRIVATE fashion_mnist fedpress_client)

add_executable(fashion_model fashion_mnist/model_tool.cc)
target_link_libraries(fashion_model PRIVATE fashion_mnist)
