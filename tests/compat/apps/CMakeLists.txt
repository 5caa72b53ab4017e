# Apps as users have them: compiled against a release, and then never again. They have no search path
# of their own, so LD_LIBRARY_PATH says on whose libraries they run.
cmake_minimum_required(VERSION 3.25)
project(released_apps LANGUAGES C CXX)

set(RELEASE "" CACHE PATH "The folder with a release's source/ and build/")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_SKIP_RPATH ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Werror)
add_link_options(LINKER:-z,now) # A missing function then fails at the start, called or not.
include_directories(${RELEASE}/source/include)
link_libraries(${RELEASE}/build/libfedpress-client.so ${RELEASE}/build/libfedpress-compression.so)

add_executable(c_client c_client.c)
add_executable(cpp_client cpp_client.cc)
add_executable(cpp_codecs cpp_codecs.cc)
add_executable(trainer trainer.cc)
