"""What .ci/run does with its linters, around a stand-in for ./run."""

import contextlib
import shutil
import subprocess

import psutil
from harness import ROOT, wait_for

RUN = """#!/bin/bash
case $1 in
  lint) %s ;;
  test) until [[ -s build/linter ]]; do sleep 0.02; done; exit %d ;;
esac
"""


def run_ci(folder, lint, test_status):
    (folder / "build").mkdir()
    shutil.copytree(ROOT / ".ci", folder / ".ci")
    (folder / "run").write_text(RUN % (lint, test_status))
    (folder / "run").chmod(0o755)
    return subprocess.run(["bash", folder / ".ci/run"], capture_output=True, text=True, timeout=60)


def test_a_failed_test_ends_the_programs_that_lint_has_started(tmp_path):
    assert run_ci(tmp_path, "sleep 60 & echo $! >build/linter; wait", 3).returncode == 3
    with contextlib.suppress(psutil.NoSuchProcess):
        linter = psutil.Process(int((tmp_path / "build/linter").read_text()))
        wait_for(lambda: linter.status() == psutil.STATUS_ZOMBIE, 20)


def test_a_failed_lint_fails_the_run_with_its_findings(tmp_path):
    done = run_ci(tmp_path, "echo a finding | tee build/linter; exit 4", 0)
    assert done.returncode == 4
    assert "a finding" in done.stdout
