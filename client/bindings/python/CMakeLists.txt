find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

# In a build tree, python/ is the package, made of links: PYTHONPATH=build/python uses it.
set(package ${PROJECT_BINARY_DIR}/python/fedpress)
file(MAKE_DIRECTORY ${package}/bin)
file(GLOB modules RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/fedpress CONFIGURE_DEPENDS fedpress/*.py)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/fedpress/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/fedpress ${package}/bin/fedpress SYMBOLIC)

pybind11_add_module(fedpress_python NO_EXTRAS module.cc python_client.cc conversions.cc)
fedpress_configure(fedpress_python)
target_link_libraries(fedpress_python PRIVATE fedpress_client)
target_link_options(fedpress_python PRIVATE "LINKER:--exclude-libs,ALL,--as-needed")
target_compile_definitions(fedpress_python PRIVATE FEDPRESS_VERSION="${PROJECT_VERSION}")
# This keeps pybind11 from sharing its state with other modules, whose C++ library may be another.
target_compile_definitions(fedpress_python PRIVATE PYBIND11_COMPILER_TYPE="_fedpress")
set_target_properties(fedpress_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  install(TARGETS fedpress_python DESTINATION fedpress)
  install(TARGETS fedpress DESTINATION fedpress/bin)
endif()
