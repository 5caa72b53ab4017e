#!/usr/bin/env bash
# Makes the image fedpress-test-base, a stand-in for debian:12-slim that needs no image registry. It
# takes its packages from wherever this machine's apt does.
set -euo pipefail
docker image inspect fedpress-test-base >/dev/null 2>&1 && exit

as_root=()
((EUID == 0)) || as_root=(sudo)
root=$(mktemp -d)
trap '"${as_root[@]}" rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

# shellcheck disable=SC2016 # The field is apt's.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm' | sed -n 1p)
"${as_root[@]}" debootstrap --variant=minbase bookworm "$root" ${mirror:+"$mirror"} >/dev/null

# What the slim image leaves out.
unwanted=(/usr/share/{doc,info,locale,man})
printf 'path-exclude %s/*\n' "${unwanted[@]}" |
  "${as_root[@]}" tee "$root/etc/dpkg/dpkg.cfg.d/slim" >/dev/null
"${as_root[@]}" find "${unwanted[@]/#/$root}" "$root"/var/{cache/apt,lib/apt/lists} ! -type d -delete
"${as_root[@]}" tar -C "$root" -c . | docker import - fedpress-test-base >/dev/null
