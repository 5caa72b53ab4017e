# shellcheck shell=bash disable=SC2154
# The benchmarks. Each builds what it needs, and then becomes its script in bench/.

# bench_servers SCRIPT [FLAGS]
bench_servers() {
  install_packages iproute2
  build release fedpress load_client bare_grpc
  install_python_tools
  ulimit -n "$(ulimit -Hn)"
  exec "$venv/bin/python" "bench/$1.py" "${@:2}"
}

bench_wan() {
  install_torch # For FLARE's quantization.
  build release fedpress fedpress_python
  install_python_tools
  OMP_NUM_THREADS=1 PYTHONPATH=$PWD/bench:$PWD/build/python exec "$venv/bin/python" -m wan "$@"
}

bench_fleet() {
  build release fedpress
  install_python_tools
  exec "$venv/bin/python" bench/fleet.py "$@"
}

bench_edge() {
  build release fedpress device_probe
  build_edge linux-x86_64 device_probe
  build_edge web
  install_python_tools
  exec "$venv/bin/python" bench/edge.py "$@"
}

bench_codecs() {
  build release codec_bench
  exec build/codec_bench "$@"
}

bench_traffic() {
  install_packages "${demo_packages[@]}"
  build release fedpress fashion_client fashion_model
  install_python_tools
  exec "$venv/bin/python" bench/traffic.py "$@"
}

bench_privacy() {
  install_torch
  build release fedpress fedpress_python fashion_client fashion_model
  install_python_tools
  OMP_NUM_THREADS=1 PYTHONPATH=build/python exec "$venv/bin/python" -u bench/privacy.py "$@"
}

# bench_study SCRIPT [FLAGS]
bench_study() {
  export OMP_NUM_THREADS=1 # Idle threads of NumPy would spin on the workers' cores.
  install_packages "${demo_packages[@]}"
  build release fedpress fedpress_python niid_bench
  install_python_tools
  PYTHONPATH=build/python exec "$venv/bin/python" "bench/$1.py" "${@:2}"
}

# bench_with_torch SCRIPT [FLAGS]
bench_with_torch() {
  install_torch
  build release fedpress fedpress_python
  PYTHONPATH=build/python exec "$torch_env/bin/python" "bench/$1.py" "${@:2}"
}

bench_updates() {
  install_torch
  build release fedpress
  # NNC's own requirements would replace NumPy, and need a display.
  "$torch_env/bin/python" -m venv --system-site-packages build/nnc-env
  build/nnc-env/bin/pip install -q h5py opencv-python-headless pandas ptflops scikit-learn torchmetrics
  build/nnc-env/bin/pip install -q --no-deps nncodec==2.1.3
  exec build/nnc-env/bin/python bench/updates.py "$@"
}
