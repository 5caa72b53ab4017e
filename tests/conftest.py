import sys

import numpy as np
import pytest
from harness import PYTHON_PACKAGE, Site
from safetensors.numpy import save_file

sys.path.insert(0, str(PYTHON_PACKAGE))
collect_ignore = ["torch"]  # `./run test-torch` names those files.


@pytest.fixture
def door():
    """`both_doors` overrides this."""
    return "grpc"


@pytest.fixture
def site(tmp_path, door):
    folder = tmp_path / "Büro 1"
    folder.mkdir()
    save_file({"w": np.ones((40, 50), np.float32)}, folder / "model.safetensors")
    site = Site(folder, door)
    yield site
    site.stop()
    for process in site.processes:
        assert "Sanitizer" not in process.log()
        assert "runtime error:" not in process.log()
