# shellcheck shell=bash disable=SC2154
# The linters and formatters.

# Checks the files that its input names.
tidy() {
  xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy-22 --quiet "$@" 2>&1 |
    { grep -v ' generated\.$' || true; }
}

sources() { git ls-files --cached --others --exclude-standard -- "$@"; }

lint() {
  install_packages "${lint_packages[@]}"
  install_python_tools
  sources '*.c' '*.cc' '*.h' | xargs clang-format-22 --dry-run -Werror
  sources run .ci/run '*.sh' | xargs shellcheck -x
  "$venv/bin/python" cmake/check_layers.py
  "$venv/bin/ruff" check -q
  "$venv/bin/ruff" format -q --check
  sources '*.py' '*.pyi' ':!tests' | xargs "$venv/bin/mypy" --no-error-summary
  # clang-tidy needs the generated headers. In CI they are made first, and the tests run alongside.
  [[ -n ${FEDPRESS_IS_BUILT:-} ]] || build release fedpress_schema fedpress_protos
  # It takes the sources in the build's batches.
  sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' build/compile_commands.json | sort -u | grep -v /generated/ |
    tidy -p build
  lint_edge
  echo "lint: clean"
}

format() {
  install_packages "${lint_packages[@]}"
  install_python_tools
  sources '*.c' '*.cc' '*.h' | xargs clang-format-22 -i
  "$venv/bin/ruff" format -q
  with_tools_of web biome check --write --colors=off
}
