# shellcheck shell=bash disable=SC2154
# The .deb, the wheel for this machine, and the choice among all packages.

package_linux() {
  install_packages "${packaging_packages[@]}"
  install_python_tools
  build release fedpress fedpress-client
  rm -rf build/packages/{_CPack_Packages,*.deb,*.whl}
  cpack --config build/CPackConfig.cmake -B build/packages
  CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) \
    "$venv/bin/pip" wheel -q --no-deps --config-settings=build-dir=build-wheel \
    -w build/packages/bare .
  # This puts gRPC and the other libraries into the wheel.
  PATH=$PWD/$venv/bin:$PATH auditwheel repair -w build/packages build/packages/bare/*.whl
  rm -r build/packages/bare
}

# package [PART]...
package() {
  local part parts=("$@")
  if (($# == 0)); then
    parts=(linux linux-x86_64)
    if command -v micromamba >/dev/null; then
      parts+=(web "${cross_targets[@]}")
    else
      printf '\n*** SKIPPED: web %s need micromamba. ***\n\n' "${cross_targets[*]}" >&2
    fi
  fi
  for part in "${parts[@]}"; do
    if [[ $part == linux ]]; then
      package_linux
    elif [[ $part == wheels ]]; then
      package_wheels
    elif [[ " ${quick_targets[*]} ${cross_targets[*]} " == *" $part "* ]]; then
      package_edge "$part"
    else
      echo "Expected linux wheels ${quick_targets[*]} ${cross_targets[*]}, got $part" >&2 && exit 2
    fi
  done
}
