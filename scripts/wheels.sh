# shellcheck shell=bash disable=SC2154
# Making and checking the wheels for other machines.

readonly wheel_pythons=(3.10 3.11 3.12 3.13 3.14)
readonly wheel_glibc=2.17
readonly wheel_tools=(
  "sysroot_linux-64=$wheel_glibc" gxx_linux-64=15 patchelf=0.19
  cli11=2 cpp-httplib=0.43 eigen flatbuffers=25 jansson libboost-devel=1.91 libgrpc=1.83
  libutf8proc nlohmann_json=3 openssl=3 prometheus-cpp=1 spdlog=1 tomlplusplus=3 zlib zstd
  libcurl=8.20 # Later builds need ICU, which is larger than all else together.
)

# wheel_environment FOLDER PACKAGE...
wheel_environment() { conda_environment "build-wheels/$1" "${@:2}"; }

install_wheel_tools() {
  local version
  install_packages ca-certificates ccache cmake libjs-chart.js ninja-build pkg-config
  install_python_tools
  wheel_environment tools "${wheel_tools[@]}"
  for version in "${wheel_pythons[@]}"; do
    wheel_environment "python$version" "python=$version" "python_abi=$version=*_cp${version/./}" \
      pip pybind11=3 scikit-build-core
  done
  cmake -G Ninja -S cmake/wheels/extras -B build-wheels/extras --log-level=WARNING \
    --toolchain "$PWD/cmake/wheels/toolchain.cmake" --install-prefix "$PWD/build-wheels/tools" \
    -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_INSTALL_MESSAGE=NEVER
  ninja -C build-wheels/extras --quiet install
}

# All Pythons share one build folder, so each after the first compiles only its module.
package_wheels() {
  local version
  install_wheel_tools
  rm -rf build-wheels/bare build/packages/wheels
  for version in "${wheel_pythons[@]}"; do
    echo "Building for Python $version"
    CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) \
      "build-wheels/python$version/bin/python" -I -m pip wheel -q --no-deps --no-build-isolation \
      --config-settings=build-dir=build-wheels/build \
      --config-settings="cmake.args=--toolchain=$PWD/cmake/wheels/toolchain.cmake" \
      -w build-wheels/bare .
  done
  "$venv"/bin/python cmake/wheels/repair.py --tools build-wheels/tools --glibc $wheel_glibc \
    --python "build-wheels/python$version" --output build/packages/wheels build-wheels/bare/*.whl
}

# test_wheels [FLAGS]
test_wheels() {
  package_wheels
  "$venv"/bin/pytest -q -m wheels tests/cli/test_wheels.py "$@"
}
