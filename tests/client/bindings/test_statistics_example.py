import runpy

import numpy as np
import pytest
from harness import ROOT


def test_the_secure_statistics_are_those_of_the_pooled_data(capsys):
    example = runpy.run_path(ROOT / "examples/statistics/pooled_statistics.py", run_name="__main__")
    printed = dict(line.split(": ") for line in capsys.readouterr().out.splitlines())
    pooled = np.concatenate([example["readings"](index) for index in range(example["CLINICS"])])
    assert int(printed["count"]) == np.isfinite(pooled).sum() < len(pooled)
    assert float(printed["mean"]) == pytest.approx(np.nanmean(pooled), rel=1e-12)
    assert float(printed["variance"]) == pytest.approx(np.nanvar(pooled, ddof=1), rel=1e-12)
    bins = np.digitize(pooled[np.isfinite(pooled)], example["EDGES"][1:-1])
    assert printed["histogram"] == str(np.bincount(bins).tolist())
    assert example["settings"]["privacy"]["secure_aggregation"]
