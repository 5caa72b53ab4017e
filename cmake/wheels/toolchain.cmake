# Builds with nothing but the conda-forge compilers, sysroot and libraries that
# `./run package wheels` has put into build-wheels/tools.

get_filename_component(tools ${CMAKE_CURRENT_LIST_DIR}/../../build-wheels/tools ABSOLUTE)
set(triple ${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu)
set(CMAKE_C_COMPILER ${tools}/bin/${triple}-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/${triple}-g++)
list(PREPEND CMAKE_PREFIX_PATH ${tools})
set(CMAKE_IGNORE_PREFIX_PATH / /usr /usr/local)
set(ENV{PKG_CONFIG_LIBDIR} ${tools}/lib/pkgconfig)
set(ENV{PKG_CONFIG_PATH} "")

foreach(kind EXE MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT
      "-L${tools}/lib -Wl,-rpath-link,${tools}/lib,--as-needed,-z,relro,-z,now")
endforeach()
foreach(language C CXX)
  # Before 2.18, glibc gives C++ the macros of <inttypes.h> only on request.
  set(CMAKE_${language}_FLAGS_INIT "-fstack-protector-strong -D__STDC_FORMAT_MACROS")
endforeach()
