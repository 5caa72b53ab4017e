"""What cmake/check_layers.py lets pass and what it refuses, on a tiny tree."""

import subprocess
import sys

import pytest
from harness import ROOT

SOUND_TREE = {
    "server/CMakeLists.txt": "".join(
        f"server_layer({layer})\n" for layer in ["storage", "job", "transport/grpc"]
    ),
    "server/storage/store.h": '#include "core/file.h"\n',
    "server/job/loop.cc": '#include "server/storage/store.h"\n',
    "server/transport/grpc/service.cc": "#include <grpcpp/grpcpp.h>\n",
    "client/session/session.h": '#include "client/transport/transport.h"\n',
    "client/transport/grpc/channel.cc": "#include <grpcpp/grpcpp.h>\n",
}


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, ROOT / "cmake/check_layers.py", root]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stderr.splitlines()


def test_includes_that_point_down_pass(tmp_path):
    assert check(tmp_path, SOUND_TREE) == (0, [])


@pytest.mark.parametrize(
    ("name", "include", "complaint"),
    [
        (
            "server/storage/spool.cc",
            '"server/job/loop.h"',
            "includes server/job/loop.h, which is in a layer above it",
        ),
        ("server/stray.cc", "<string>", "is in no layer"),
        (
            "client/session/retry.cc",
            "<grpcpp/grpcpp.h>",
            "includes grpcpp/grpcpp.h, and client/session may not use gRPC",
        ),
    ],
    ids=["pointing up", "top of server", "grpc in the session"],
)
def test_a_file_that_breaks_the_layers_is_named(tmp_path, name, include, complaint):
    files = SOUND_TREE | {name: f"#include {include}\n"}
    assert check(tmp_path, files) == (1, [f"{name} {complaint}"])
