"""Makes copies of conda-forge's libraries that can share a process with any others.

auditwheel gives each library a name of its own, but leaves libstdc++ out and keeps the symbols'
names. The loader would then bind some of them to another package's libstdc++, OpenSSL or Abseil.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

# Every manylinux system has these.
OF_THE_SYSTEM = {
    *("ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "libresolv", "librt"),
    *("libgcc_s", "libz"),
}
CXX_LIBRARY, PRIVATE_CXX_LIBRARY = "libstdc++.so.6", "libfedpress_stdc++.so.6"
KEPT_SYMBOLS = {"_init", "_fini", "_edata", "_end", "__bss_start", "PyInit__native"}


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class PrivateLibraries:
    """Fills `folder` with all that `binaries` need from the conda environment `tools`."""

    def __init__(self, tools: Path, binaries: Iterable[Path], folder: Path) -> None:
        self._tools = tools
        self._patchelf = tools / "bin/patchelf"
        self.originals: dict[str, Path] = {}
        for binary in binaries:
            self._find_needs_of(binary)
        self._symbols = {name for path in self.originals.values() for name in _defined_in(path)}
        for name, original in self.originals.items():
            copy = folder / (PRIVATE_CXX_LIBRARY if name == CXX_LIBRARY else name)
            shutil.copyfile(original, copy)
            self.adapt(copy)
            output_of(self._patchelf, "--set-soname", copy.name, copy)

    def adapt(self, binary: Path, is_module: bool = False) -> None:
        """Makes a binary use the copies. A Python module's own symbols become private too."""
        output_of("strip", "--strip-unneeded", binary)
        output_of(self._patchelf, "--remove-rpath", binary)
        self._forget_build_folder(binary)
        _rename_cxx_versions(binary)
        with tempfile.NamedTemporaryFile("w") as names:
            symbols = sorted(self._symbols | (_defined_in(binary) if is_module else set()))
            names.writelines(f"{name} {name}.fp\n" for name in symbols)
            names.flush()
            output_of(self._patchelf, "--rename-dynamic-symbols", names.name, binary)
        output_of(self._patchelf, "--replace-needed", CXX_LIBRARY, PRIVATE_CXX_LIBRARY, binary)

    def _find_needs_of(self, binary: Path) -> None:
        for name in output_of(self._patchelf, "--print-needed", binary).split():
            if name.split(".so")[0] not in OF_THE_SYSTEM and name not in self.originals:
                self.originals[name] = (self._tools / "lib" / name).resolve(strict=True)
                self._find_needs_of(self.originals[name])

    def _forget_build_folder(self, binary: Path) -> None:
        """OpenSSL, libcurl and Kerberos would look there for settings, plug-ins and authorities.

        On a user's machine anyone might own that path. Only root could make the one that replaces
        it, and the slashes keep each string's length.
        """
        built_in = bytes(self._tools)
        nowhere = b"/nonexistent".ljust(len(built_in), b"/")
        binary.write_bytes(binary.read_bytes().replace(built_in, nowhere))


def _rename_cxx_versions(binary: Path) -> None:
    """auditwheel takes any GLIBCXX_ or CXXABI_ version for a demand on the system's libstdc++.

    The private copy meets these, so they get private names too. "YH" in place of "XX" leaves each
    name's ELF hash, which is stored beside it, as it is.
    """
    version = re.compile(rb"\0(?:GLIBCXX_\d|CXXABI_(?:\d|TM_|FLOAT128))")
    renamed = version.sub(lambda found: found[0].replace(b"XX", b"YH"), binary.read_bytes())
    binary.write_bytes(renamed)


def _defined_in(binary: Path) -> set[str]:
    listing = output_of("nm", "--dynamic", "--defined-only", "--without-symbol-versions", binary)
    rows = [line.split() for line in listing.splitlines()]
    return {name for _, kind, name in rows if kind != "A"} - KEPT_SYMBOLS  # A is a version's name.
