# shellcheck shell=bash disable=SC2154
# Making and checking the edge library.

readonly quick_targets=(linux-x86_64 web)
readonly cross_targets=(musl-arm64 musl-armv7 windows-x86_64 macos-arm64)
readonly jvm_packages=(openjdk-17-jdk-headless)
readonly emulator_packages=(qemu-user wine wine64)

# conda_environment FOLDER PACKAGE...
conda_environment() {
  local folder=$PWD/$1
  [[ -f $folder/wanted && $(<"$folder/wanted") == "${*:2}" ]] && return
  need_micromamba "${*:2}"
  echo "Installing from conda-forge into $1: ${*:2}"
  micromamba create -q -y -p "$folder" -c conda-forge "${@:2}" >/dev/null
  echo "${*:2}" >"$folder/wanted"
}

# conda_tools FOLDER PACKAGE...
conda_tools() { conda_environment "build-edge/$1" "${@:2}"; }

# with_tools_of TARGET COMMAND...
# They come last, and only for this command, since CMake looks for libraries beside the PATH's folders.
with_tools_of() {
  case $1 in
    linux-x86_64) install_packages "${jvm_packages[@]}" && "${@:2}" ;;
    web)
      conda_tools web-tools emscripten=4.0.9 typescript=5.9.3 biome=2.4.10
      conda_tools binaryen binaryen=121 # The one that comes with Emscripten is too old for it.
      CONDA_PREFIX=$PWD/build-edge/web-tools EM_BINARYEN_ROOT=$PWD/build-edge/binaryen \
        PATH=$PATH:$PWD/build-edge/web-tools/bin "${@:2}"
      ;;
    *)
      conda_tools cross-tools zig=0.15.2 lld llvm-tools
      PATH=$PATH:$PWD/build-edge/cross-tools/bin "${@:2}"
      ;;
  esac
}

# build_edge TARGET [NINJA_TARGET]...
build_edge() {
  local configure=(cmake --preset "$1" --log-level=WARNING -DCMAKE_COMPILE_WARNING_AS_ERROR=ON)
  install_packages "${build_packages[@]}" ca-certificates
  [[ $1 != web ]] || configure=(emcmake "${configure[@]}")
  [[ $1 != linux-x86_64 ]] ||
    configure+=(-DFEDPRESS_EDGE_JNI=ON -DCMAKE_{C,CXX}_COMPILER_LAUNCHER=ccache)
  [[ -f build-edge/$1/build.ninja ]] || with_tools_of "$1" "${configure[@]}" >/dev/null
  with_tools_of "$1" ninja -C "build-edge/$1" -j "$(nproc)" all "${@:2}"
}

# package_edge TARGET [NINJA_TARGET]...
package_edge() {
  local dir=build-edge/$1 out=$PWD/build/packages version name
  version=$(sed -n 's/^project(fedpress VERSION \([^ ]*\).*/\1/p' CMakeLists.txt)
  name=fedpress-edge-$version-$1
  build_edge "$@"
  mkdir -p "$out"
  if [[ $1 == web ]]; then
    rm -f "$out"/*.tgz
    tar -C "$dir" -czf "$out/fedpress-$version.tgz" package
    return
  fi
  rm -rf "${dir:?}/$name" "$out"/fedpress-edge-*-"$1".*
  cmake --install "$dir" --strip --prefix "$dir/$name" >/dev/null
  case $1 in
    windows-*) cmake -E chdir "$dir" cmake -E tar cf "$out/$name.zip" --format=zip "$name" ;;
    *) tar -C "$dir" -czf "$out/$name.tar.gz" "$name" ;;
  esac
  [[ $1 == linux-x86_64 ]] || return 0
  rm -f "$out"/*.jar
  cp "$dir/fedpress.jar" "$out/fedpress-$version.jar"
}

# The classes of Android 6, from Debian 11.
unpack_android() {
  local file=libandroid-23-java_6.0.1+r72-6_all.deb
  [[ -d build-edge/android ]] && return
  /usr/lib/apt/apt-helper -qq download-file \
    "https://deb.debian.org/debian/pool/main/a/android-framework-23/$file" "build-edge/$file" \
    SHA256:8af1b6df556971dda0a6da3536ea526a838e0c363afcdd454213d8bce94793e3
  dpkg-deb --extract "build-edge/$file" build-edge/android
}

# test_edge [quick] [FLAGS]
test_edge() {
  local target targets=("${quick_targets[@]}") tests='edge and not cross'
  install_packages "${demo_packages[@]}" "${test_packages[@]}"
  install_python_tools
  if [[ ${1:-} == quick ]]; then
    shift
  else
    targets+=("${cross_targets[@]}") tests=edge
    install_packages "${emulator_packages[@]}"
    conda_tools app-tools 'libtorch=2.*=cpu_generic*' kotlin
    unpack_android
  fi
  build release fedpress fedpress_python fashion_model
  for target in "${targets[@]}"; do package_edge "$target" golden; done
  "$venv"/bin/pytest -q -m "$tests" tests/edge "$@"
}

# tidy_edge TARGET FILE_PATTERN [COMPILER_FLAG]...
tidy_edge() {
  local flags=("${@:3}")
  [[ -n ${FEDPRESS_IS_BUILT:-} ]] || build_edge "$1"
  grep -oP "\"file\": \"\\K$PWD/($2)[^\"]*" "build-edge/$1/compile_commands.json" | sort -u |
    tidy -p "build-edge/$1" "${flags[@]/#/--extra-arg=}"
}

# What only the edge builds have.
lint_edge() {
  local emscripten
  # Checkstyle has Google's rules only as warnings, and so always succeeds.
  sources '*.java' | xargs checkstyle -c /google_checks.xml | { ! grep '^\[WARN\]'; }
  with_tools_of web biome ci --error-on-warnings --colors=off
  tidy_edge linux-x86_64 '\w+/mbedtls|client/bindings/(jvm|make_edge)|examples|tests'
  emscripten=$(with_tools_of web em-config CACHE)/sysroot
  tidy_edge web 'core/platform/(fiber|web)|client/bindings/web' --target=wasm32-unknown-emscripten \
    "--sysroot=$emscripten" "-isystem$emscripten/include/compat"
}
