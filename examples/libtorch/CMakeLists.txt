# cmake -B build -DCMAKE_PREFIX_PATH="<the unpacked archive of the edge library>;<LibTorch>"
cmake_minimum_required(VERSION 3.25)
project(libtorch_example C CXX)

find_package(fedpress-edge CONFIG REQUIRED)
find_package(Torch REQUIRED)
find_package(ZLIB REQUIRED)
add_subdirectory(../edge edge EXCLUDE_FROM_ALL)  # For its HTTP client.

add_executable(torch_client client.cc ../fashion_mnist/dataset.cc)
target_compile_features(torch_client PRIVATE cxx_std_20)
target_include_directories(torch_client PRIVATE ../fashion_mnist)
target_link_libraries(torch_client PRIVATE curl_http ${TORCH_LIBRARIES} ZLIB::ZLIB)
