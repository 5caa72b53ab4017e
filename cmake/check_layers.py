"""Refuses an include that points up the layers, so that the include graph can have no cycle."""

import re
import sys
from pathlib import Path

ROOT = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1]
CLIENT = [
    "client/transport",
    "client/enrolment",
    "client/session",
    "client/transport/http",
    "client/transport/curl",
    "client/transport/grpc",
    "client/bindings",
]
# Only these may use gRPC. The linker would not notice a header alone.
WITH_GRPC = ("proto", *CLIENT[-2:], "server/transport/grpc", "server/process", "cli")
GRPC_HEADER = re.compile(r"^grpc|\.grpc\.pb\.h$|^proto/wire\.h$")


def layers() -> list[str]:
    """From the bottom up. The server's are those of its CMake file, in that order."""
    listed = (ROOT / "server/CMakeLists.txt").read_text()
    server = re.findall(r"^ *server_layer\(([\w/]+)", listed, re.MULTILINE)
    shared = ["schema", "core", "compression", "privacy", "proto"]
    return [*shared, *CLIENT, *(f"server/{folder}" for folder in server), "cli"]


def faults() -> list[str]:
    order = layers()

    def layer_of(path: str) -> str:
        return max((layer for layer in order if path.startswith(f"{layer}/")), key=len, default="")

    found = []
    for top in sorted({layer.split("/")[0] for layer in order}):
        for file in sorted((ROOT / top).rglob("*")):
            if file.suffix not in (".cc", ".h"):
                continue
            name = file.relative_to(ROOT).as_posix()
            if not (own := layer_of(name)):
                found.append(f"{name} is in no layer")
                continue
            for header in re.findall(r'^#include ["<](.+)[">]', file.read_text(), re.MULTILINE):
                if layer_of(header) in order[order.index(own) + 1 :]:
                    found.append(f"{name} includes {header}, which is in a layer above it")
                elif GRPC_HEADER.search(header) and own not in WITH_GRPC:
                    found.append(f"{name} includes {header}, and {own} may not use gRPC")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
