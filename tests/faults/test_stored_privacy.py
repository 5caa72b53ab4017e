"""tests/samples/privacy-1 has a job under DP-FTRL after rounds of the clients a and b."""

import shutil

import numpy as np
import pytest
from clients import deliver, join
from harness import ROOT
from private_jobs import googles_epsilon, released_sums, statement, strategy_matrix


def test_the_noise_the_limits_and_the_account_go_on(site):
    shutil.copytree(ROOT / "tests/samples/privacy-1/job", site.folder, dirs_exist_ok=True)
    server = site.serve()
    assert join(server, "a").check_in().task is None
    deliver(join(server, "c"))
    stated = statement(site)
    matrix = strategy_matrix(stated, 3)
    whitened = matrix @ released_sums(site, 3, cohort=1) / stated["noise_multiplier"]
    assert np.cov(whitened) == pytest.approx(np.eye(3), abs=0.17)
    shift = np.linalg.norm(matrix[:, 0]) / stated["noise_multiplier"]
    assert site.status()["epsilon"] == pytest.approx(googles_epsilon(1 / shift, 1))
