# shellcheck shell=bash disable=SC2154
# The suites of tests. Those of the edge library and of the wheels are with their builds.

# run_tests PRESET [quick]
run_tests() {
  local dir folders=(tests) skipped=()
  # Under the sanitizers, quick keeps to what comes from the network, and leaves out long histories.
  if [[ ${2:-} == quick ]]; then
    folders=(tests/client/transport tests/faults tests/https tests/server/{auth,transport})
    skipped=(-E '^Simulation\.|Over200Rounds|^(Averaging|Patches)\..*/http')
  fi
  dir=$(build_dir "$1")
  install_packages "${build_packages[@]}" "${demo_packages[@]}" "${python_packages[@]}" \
    "${test_packages[@]}"
  if [[ $1 == tsan ]]; then # It builds no program.
    build tsan codec_tests server_tests
    ctest --test-dir "$dir" -j "$(nproc)" --output-on-failure --no-tests=error -L server_tests
    "$dir/codec_tests" --gtest_brief=1 --gtest_filter='*Thread*'
    return
  fi
  build "$1"
  # GCC 12's leak checker now and then misreads a library's thread-local storage, and crashes.
  export ASAN_OPTIONS=intercept_tls_get_addr=0:${ASAN_OPTIONS:-}
  ctest --test-dir "$dir" -j "$(nproc)" --output-on-failure --no-tests=error --progress "${skipped[@]}"
  install_python_tools
  unpack_servers
  if [[ $1 == release ]]; then
    "$venv/bin/pytest" -q -n 3 # They spend much of their time waiting.
  else # The Python package is the release build's, and the server has the sanitizers.
    build release fedpress_python sign_codec
    FEDPRESS_BUILD_DIR=$PWD/$dir "$venv/bin/pytest" -q -n 3 "${folders[@]}" \
      --ignore tests/client/bindings \
      -k 'not (each_codec or no_bit or make_no_sense)' # The slowest, which add least here.
  fi
}

# test_marked MARKER [FLAGS]
test_marked() {
  install_packages "${demo_packages[@]}"
  build release
  install_python_tools
  unpack_servers
  "$venv/bin/pytest" -q -n 3 -m "$@"
}

test_torch() {
  install_torch
  build release fedpress fedpress_python niid_bench
  "$torch_env/bin/python" -m pytest -q tests/torch/test_*.py "$@"
}

# test_compat [quick] [FLAGS]
test_compat() {
  local part=all tests=compat
  if [[ ${1:-} == quick ]]; then
    part=quick tests='compat and not thorough'
    shift
  fi
  install_packages "${build_packages[@]}" "${compat_packages[@]}"
  install_python_tools
  tests/compat/build.sh $part
  build release fedpress fedpress_python fedpress-client
  # `./run test` has the stored samples too, so the quick part does not repeat them.
  [[ $part == quick ]] || "$venv/bin/pytest" -q -n 3 tests/faults/test_stored_*.py
  "$venv/bin/pytest" -q -n 3 -m "$tests" tests/compat "$@"
}

test_packages() {
  build release
  package_linux
  "$venv/bin/pytest" -q -m packages "$@"
}

# test_in_containers MARKER [ARGUMENTS]
test_in_containers() {
  if ! docker info >/dev/null 2>&1; then
    printf '\n*** SKIPPED: no Docker engine answers, so the %s tests did NOT run. ***\n\n' "$1" >&2
    return
  fi
  install_packages debootstrap
  docker compose version >/dev/null 2>&1 || install_packages docker-compose
  install_python_tools
  tests/containers/make_base.sh
  "$venv/bin/pytest" -q -rP tests/containers -m "$@"
}

test_docker() {
  local marker=docker
  if [[ ${1:-} == quick ]]; then # The images take this build's programs, and compile nothing.
    shift
    marker='docker and not thorough'
    install_packages "${packaging_packages[@]}"
    build release fedpress fedpress-client fashion_client fashion_model
    export FEDPRESS_IS_BUILT=1
  fi
  test_in_containers "$marker" "$@"
}

test_cluster() {
  need_micromamba "Helm and Kubernetes"
  build release fedpress load_client
  unpack_servers
  [[ -x build/kubernetes/bin/helm ]] || micromamba create -q -y -p "$PWD/build/kubernetes" \
    -c conda-forge kubernetes-client kubernetes-helm kubernetes-server
  test_in_containers cluster "$@"
}

# The libraries are unpacked into a folder, since installing them would upgrade the host's too.
test_arm64() {
  local sysroot=$PWD/build-arm64/sysroot
  install_packages "${arm64_packages[@]}" file
  build release fedpress line_fit_cpp
  install_python_tools
  if [[ ! -f build-arm64/build.ninja ]]; then
    rm -rf build-arm64 && mkdir build-arm64
    mmdebstrap --quiet --mode=chrootless --variant=extract --architectures=arm64 \
      --include="libstdc++-12-dev ${library_packages[*]}" bookworm "$sysroot"
    find "$sysroot" -type l -lname '/*' -printf '%l\0%p\0' |
      while IFS= read -r -d '' target && IFS= read -r -d '' link; do
        ln -sfnr "$sysroot$target" "$link"
      done
    cmake --preset arm64 --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
  fi
  ninja -C build-arm64 -j "$(nproc)" codec_tests line_fit_cpp line_fit_c fedpress
  "$venv/bin/pytest" -q -m arm64
}

test_long() {
  build release
  install_python_tools
  FEDPRESS_HISTORIES=2000 build/simulation_tests
  FEDPRESS_KILLS=500 "$venv/bin/pytest" -q -s tests/faults/test_crashes.py -k no_bit
  "$venv/bin/pytest" -q -m long
}

# fuzz SECONDS [TARGET]...
fuzz() {
  local target targets=("${@:2}")
  ((${#targets[@]} > 0)) ||
    targets=(capabilities codecs enrolment frames http low_rank safetensors secure specs state_files)
  install_packages clang-19 libclang-rt-19-dev
  build fuzz "${targets[@]/#/fuzz_}"
  cd build-fuzz || exit
  for target in "${targets[@]}"; do
    mkdir -p "corpus/$target"
    FEDPRESS_FUZZ_SEEDS=corpus/$target "./fuzz_$target"
    "./fuzz_$target" -max_total_time="$1" -timeout=20 -artifact_prefix="$target-" "corpus/$target" \
      >"$target.log" 2>&1 || { tail -n 40 "$target.log" && exit 1; }
    echo "$target: $(tail -n 1 "$target.log")"
  done
}
