import sys

import numpy as np
import pytest
from harness import BUILD, Site
from safetensors.numpy import save_file

sys.path.insert(0, str(BUILD / "python"))
collect_ignore = ["torch"] + ([] if (BUILD / "python").exists() else ["python"])


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "Büro 1"
    folder.mkdir()
    save_file({"w": np.ones((40, 50), np.float32)}, folder / "model.safetensors")
    site = Site(folder)
    yield site
    for process in site.processes:
        process.kill()
        process.wait()
