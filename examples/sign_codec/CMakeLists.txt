# A plug-in needs the headers and links nothing.
add_library(sign_codec MODULE plugin.cc)
target_include_directories(sign_codec PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(sign_codec PROPERTIES CXX_VISIBILITY_PRESET hidden
                                            LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_options(sign_codec PRIVATE -ffp-contract=off)
