"""Refuses an include that points up the layers, so that the include graph can have no cycle."""

import re
import sys
from pathlib import Path

ROOT = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]


def layers() -> list[str]:
    """From the bottom up. The server's are those of its CMake file, in that order."""
    listed = (ROOT / "server/CMakeLists.txt").read_text()
    server = re.findall(r"^ *server_layer\((\w+)", listed, re.MULTILINE)
    below = ["schema", "core", "compression", "privacy", "proto", "client"]
    return [*below, *(f"server/{folder}" for folder in server), "cli"]


def faults() -> list[str]:
    order = layers()

    def height(path: str) -> int | None:
        return next((i for i, layer in enumerate(order) if path.startswith(f"{layer}/")), None)

    found = []
    for top in sorted({layer.split("/")[0] for layer in order}):
        for file in sorted((ROOT / top).rglob("*")):
            if file.suffix not in (".cc", ".h"):
                continue
            name = file.relative_to(ROOT).as_posix()
            own = height(name)
            if own is None:
                found.append(f"{name} is in no layer")
                continue
            for included in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
                other = height(included)
                if other is not None and other > own:
                    found.append(f"{name} includes {included}, which is in a layer above it")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
