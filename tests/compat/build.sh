#!/usr/bin/env bash
# Builds what the compatibility tests need, for each release in releases.txt. A second run only
# builds what has changed.
#
#   build-compat/COMMIT/source   the release, from git history
#   build-compat/COMMIT/build    its program, libraries, Python package and plug-in
#   build-compat/COMMIT/apps     the programs of apps/, compiled against it
#   build-compat/COMMIT/debug    its libraries with debug information, from which abidiff reads types
#   build-compat/today           the same of today's libraries
#
# With the argument `quick`, the last two are left out.
set -euo pipefail
cd "$(dirname "$0")/../.."

# unpack VERSION COMMIT FOLDER
unpack() {
  [[ -d $3 ]] && return
  if ! git cat-file -e "$2^{commit}"; then
    echo "Release $1 is built from commit $2, which is not in this folder's git history." >&2
    echo "Use a clone and not a tarball; in a shallow clone, run: git fetch --unshallow" >&2
    exit 1
  fi
  rm -rf "$3.draft" && mkdir -p "$3.draft"
  git archive "$2" | tar -x -C "$3.draft"
  mv "$3.draft" "$3"
}

# build SOURCE FOLDER FLAGS TARGET...
# Nothing is optimized: that halves the time to compile, and the tests' models are small.
build() {
  [[ -f $2/build.ninja ]] ||
    cmake -S "$1" -B "$2" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=None \
      -DCMAKE_CXX_FLAGS="-O0 -DNDEBUG -fvisibility-inlines-hidden $3" \
      -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DFEDPRESS_BUILD_PYTHON=ON \
      -DPython_EXECUTABLE=/usr/bin/python3 -DFEDPRESS_BUILD_TESTS=OFF -DFEDPRESS_BUILD_BENCHMARKS=OFF
  ninja -C "$2" -j "$(nproc)" "${@:4}"
}

build_apps() {
  [[ -f $1/apps/build.ninja ]] ||
    cmake -S tests/compat/apps -B "$1/apps" -G Ninja --log-level=WARNING -DRELEASE="$PWD/$1"
  ninja -C "$1/apps" -j "$(nproc)"
}

mapfile -t releases < <(grep -v -e '^#' -e '^$' tests/compat/releases.txt)
for release in "${releases[@]}"; do
  read -r version commit <<<"$release"
  home=build-compat/$commit
  unpack "$version" "$commit" "$home/source"
  build "$home/source" "$home/build" "" fedpress fedpress_python fedpress-client sign_codec
  build_apps "$home"
  [[ ${1:-} == quick ]] || build "$home/source" "$home/debug" -g fedpress-client
done
[[ ${1:-} == quick ]] || build . build-compat/today -g fedpress-client
