"""The cross build, under qemu-user on a CPU that has NEON and nothing newer."""

import os
import shutil

import numpy as np
import pytest
from harness import ROOT, call, train_together
from safetensors.numpy import save_file

pytestmark = pytest.mark.arm64

ARM = ROOT / "build-arm64"
QEMU = [shutil.which("qemu-aarch64"), "-cpu", "cortex-a53", "-L", ARM / "sysroot"]


def test_the_codec_suite_passes_on_neon():
    assert "aarch64" in call("file", ARM / "codec_tests")
    call("ctest", "--test-dir", ARM, "-L", "codec_tests", "-j", os.cpu_count(), "--no-tests=error")


def test_arm_and_x86_clients_train_together_against_the_x86_server(site):
    on_arm = [[*QEMU, ARM / name] for name in ("line_fit_c", "line_fit_cpp")]
    train_together(site, [*on_arm, "line_fit_cpp"])


def test_both_cpus_give_the_same_sizes_and_errors(site):
    values = np.random.default_rng(0).laplace(size=(300, 500)).astype(np.float32)
    save_file({"w": values}, site.folder / "update.safetensors")
    command = ["codecs", "update.safetensors", "--json"]
    on_arm = site.run(*QEMU[1:], ARM / "fedpress", *command, program=QEMU[0])

    def results(text):
        return [line for line in text.splitlines() if "per_second" not in line]

    assert "entropy" in on_arm
    assert results(on_arm) == results(site.run(*command))
