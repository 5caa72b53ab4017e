"""Puts the libraries and their licences into the wheels, and has auditwheel prove their tag."""

import argparse
import os
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from notices import notices
from private_libraries import PrivateLibraries


def unpack(wheel: Path, folder: Path) -> list[Path]:
    """Returns the program and the module."""
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    [module] = folder.glob("fedpress/_native*.so")
    binaries = [folder / "fedpress/bin/fedpress", module]
    for binary in binaries:
        binary.chmod(0o755)
    return binaries


def pack(folder: Path, wheel: Path) -> None:
    """auditwheel compresses the files, and writes their record anew."""
    with zipfile.ZipFile(wheel, "w") as archive:
        for path in sorted(folder.rglob("*")):
            if path.is_file():
                archive.write(path, path.relative_to(folder))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help="the build's conda environment")
    parser.add_argument("--python", type=Path, required=True, help="one that has pybind11")
    parser.add_argument("--glibc", required=True, help="the oldest that must do, such as 2.17")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("wheels", type=Path, nargs="+")
    arguments = parser.parse_args()
    tools = arguments.tools.resolve()
    platform = f"manylinux_{arguments.glibc.replace('.', '_')}_x86_64"

    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        binaries = {wheel: unpack(wheel, work / wheel.stem) for wheel in arguments.wheels}
        (copies := work / "libraries").mkdir()
        libraries = PrivateLibraries(tools, [b for pair in binaries.values() for b in pair], copies)
        licences = notices(tools, arguments.python, libraries.originals.values())
        environment = os.environ | {
            "AUDITWHEEL_LD_LIBRARY_PATH": str(copies),
            "PATH": f"{tools / 'bin'}:{os.environ['PATH']}",
        }

        def repair(wheel: Path) -> None:
            program, module = binaries[wheel]
            libraries.adapt(program)
            libraries.adapt(module, is_module=True)
            [folder] = (work / wheel.stem).glob("*.dist-info/licenses")
            (folder / "THIRD_PARTY_NOTICES").write_text(licences)
            pack(work / wheel.stem, work / wheel.name)
            command = [sys.executable, "-m", "auditwheel", "repair", "--plat", platform]
            command += ["-w", str(arguments.output), str(work / wheel.name)]
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            if done.returncode != 0:
                sys.exit(done.stderr)

        arguments.output.mkdir(parents=True, exist_ok=True)  # Or the auditwheels race to make it.
        with ThreadPoolExecutor() as threads:
            list(threads.map(repair, binaries))
    for wheel in sorted(arguments.output.glob("*.whl")):
        print(f"{wheel}: {wheel.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
