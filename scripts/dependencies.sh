# shellcheck shell=bash disable=SC2034
# What the verbs of ./run install. An image's build has only this script at first.

readonly library_packages=(
  flatbuffers-compiler libboost-dev libc-ares-dev libcjose-dev libcli11-dev libcpp-httplib-dev
  libcurl4-openssl-dev libeigen3-dev libflatbuffers-dev libfmt-dev libgmock-dev libgrpc++-dev
  libgtest-dev libhwy-dev libjansson-dev libprotobuf-dev librapidcheck-dev libre2-dev libspdlog-dev
  libssl-dev libtomlplusplus-dev libutf8proc-dev libxxhash-dev libzstd-dev nlohmann-json3-dev
  prometheus-cpp-dev protobuf-compiler-grpc zlib1g-dev
)
readonly program_packages=(
  "${library_packages[@]}" cmake g++ libjs-chart.js ninja-build pkg-config protobuf-compiler
)
readonly build_packages=("${program_packages[@]}" ccache libbenchmark-dev pybind11-dev python3-dev)
readonly glewlwyd_libraries=(libcbor0.8 libconfig9 libhoel1.4 libiddawc1.1 liboath0)
readonly test_packages=(
  chromium chromium-driver fonts-dejavu-core libnss-wrapper openssl "${glewlwyd_libraries[@]}"
)
readonly arm64_packages=(g++-aarch64-linux-gnu mmdebstrap qemu-user)
readonly compat_packages=(abigail-tools git)
readonly demo_packages=(dataset-fashion-mnist)
readonly python_packages=(ca-certificates python3-venv)
readonly lint_packages=(checkstyle clang-format-22 clang-tidy-22 git shellcheck)
readonly packaging_packages=(dpkg-dev file)
readonly venv=build/venv torch_env=build/torch-env

install_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so install the counterparts of these yourself: $*" >&2
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing Debian packages${as_root:+ with sudo}: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Installing these would start them as services, so they are only unpacked.
unpack_servers() {
  local servers=(etcd-server glewlwyd glewlwyd-common libnginx-mod-stream nginx prometheus)
  [[ -x build/servers/usr/sbin/nginx && -x build/servers/usr/bin/glewlwyd ]] && return
  mkdir -p build/servers
  (cd build/servers && apt-get download -qq "${servers[@]}" 2>/dev/null)
  for package in build/servers/*.deb; do dpkg-deb --extract "$package" build/servers; done
}

install_python_tools() {
  install_packages "${python_packages[@]}"
  cmp -s requirements-dev.txt $venv/requirements-dev.txt && return
  echo "Installing the Python packages of requirements-dev.txt into $venv"
  /usr/bin/python3 -m venv $venv
  $venv/bin/pip install -q -r requirements-dev.txt
  cp requirements-dev.txt $venv/
}

need_micromamba() {
  command -v micromamba >/dev/null && return
  echo "This installs $1 with micromamba, which is not on the PATH" >&2
  exit 1
}

# PyPI's PyTorch is several GB, so this takes conda-forge's CPU build.
install_torch() {
  need_micromamba PyTorch
  install_packages "${demo_packages[@]}"
  cmp -s requirements-torch.txt $torch_env/requirements-torch.txt && return
  micromamba create -q -y -p "$PWD/$torch_env" -c conda-forge pip 'pytorch=2.*=cpu*' timm \
    "python=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_python_version())')"
  $torch_env/bin/pip install -q -r requirements-torch.txt
  cp requirements-torch.txt $torch_env/
}

deps() {
  if [[ ${1:-} == build ]]; then
    install_packages "${program_packages[@]}" "${packaging_packages[@]}"
    exit
  fi
  install_packages "${build_packages[@]}" "${demo_packages[@]}" "${python_packages[@]}" \
    "${test_packages[@]}" "${compat_packages[@]}" "${lint_packages[@]}" \
    "${packaging_packages[@]}"
  install_python_tools
}
