"""What `run_study(folder, rounds=2)` has stored opens whole."""

import shutil

from harness import ROOT
from sample_study import run_study


def test_a_hooks_config_the_clients_state_and_the_simulated_clock_go_on(tmp_path):
    shutil.copytree(ROOT / "tests/samples/study-1", tmp_path, dirs_exist_ok=True)
    result = run_study(tmp_path, rounds=3)
    assert list(result.weights["w"]) == [1 * 1 + 2 * 2 + 4 * 3] * 2
    assert list(result.weights["counts"]) == [2, 1]
    assert result.weights["notes"] == b"010101"
    assert result.curve("config.step", "simulated_seconds") == ([10, 20, 30], [1, 2, 4])
