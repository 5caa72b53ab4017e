"""The licences of all that a wheel has from other projects."""

import json
from collections.abc import Iterable
from pathlib import Path

# These are compiled into the program or the module, so no library's file names them.
COMPILED_IN = {
    *("cli11", "cpp-httplib", "eigen", "flatbuffers", "libboost-headers", "nlohmann_json"),
    *("pybind11", "tomlplusplus"),
}


def notices(tools: Path, python: Path, libraries: Iterable[Path]) -> str:
    """`tools` and `python` are conda environments, and `libraries` are files of the first."""
    bundled = {path.relative_to(tools).as_posix() for path in libraries}
    bundled = {path for path in bundled if not path.startswith("lib/libhwy.")}  # Not conda's.
    licences = {
        "Chart.js": [Path("/usr/share/doc/libjs-chart.js/copyright")],
        "cjose": [tools / "share/licenses/cjose/LICENSE"],
        "Highway": [tools / "share/licenses/highway/LICENSE"],
        "xxHash": [tools / "share/licenses/xxhash/LICENSE"],
    }
    missing = bundled | COMPILED_IN
    for record in [*tools.glob("conda-meta/*.json"), *python.glob("conda-meta/pybind11-*.json")]:
        package = json.loads(record.read_text())
        if not (found := missing & {package["name"], *package["files"]}):
            continue
        missing -= found
        if package["name"] == "libstdcxx":  # Its package has only the exception.
            files = [Path("/usr/share/common-licenses/GPL-3")]
            files += (tools / "share/licenses/libstdc++").iterdir()
        else:
            folder = Path(package["extracted_package_dir"]) / "info/licenses"
            files = sorted(path for path in folder.rglob("*") if path.is_file())
        if not files:
            raise SystemExit(
                f"micromamba's cache has no licence of {package['name']}. "
                f"Remove {record.parents[1]}, so that it is installed again."
            )
        title = f"{package['name']} {package['version']} ({package['license']})"
        recipes = "conda-forge's build, whose recipe names its source: https://conda-forge.org"
        licences[f"{title}\n{recipes}"] = files
    if missing:
        raise SystemExit(f"No conda package has {', '.join(sorted(missing))}")
    return "".join(
        f"===== {title}\n\n" + "".join(f"{path.read_text(errors='replace')}\n" for path in files)
        for title, files in sorted(licences.items())
    )
