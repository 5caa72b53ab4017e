"""Runs a program in namespaces of its own, as a container would."""

import shutil
import subprocess

import pytest

UNSHARE = shutil.which("unshare")
AS_ROOT = ["--user", "--map-root-user"]

needs_namespaces = pytest.mark.skipif(
    not UNSHARE or subprocess.run([UNSHARE, *AS_ROOT, "true"], capture_output=True).returncode != 0,
    reason="this machine allows no user namespaces",
)
