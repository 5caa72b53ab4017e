# shellcheck shell=bash disable=SC2154
# Building, and the demos.

build_dir() { [[ $1 == release ]] && echo build || echo "build-$1"; }

# build PRESET [TARGET]...
build() {
  local dir
  dir=$(build_dir "$1")
  install_packages "${build_packages[@]}"
  [[ -f $dir/build.ninja ]] ||
    cmake --preset "$1" --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
  ninja -C "$dir" -j "$(nproc)" "${@:2}"
}

demo() {
  install_packages "${build_packages[@]}" "${demo_packages[@]}"
  build release fedpress fashion_client fashion_model
  exec examples/fashion_mnist/demo.sh build "$@"
}

demo_web() {
  install_packages "${demo_packages[@]}"
  build release fedpress fashion_model
  build_edge web
  exec python3 examples/web/serve.py build build-edge/web/package "$@"
}
