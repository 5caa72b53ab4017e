import os
import sys
from pathlib import Path

from harness import BUILD, PYTHON_ENVIRONMENT
from tutorial import follow_tutorial


def test_the_tutorial_goes_from_a_comparison_to_a_deployed_job(tmp_path):
    """`./run test-wheels` follows it from its `pip install` on."""
    path = os.pathsep.join([str(Path(sys.executable).parent), str(BUILD), os.environ["PATH"]])
    follow_tutorial(tmp_path, PYTHON_ENVIRONMENT | {"PATH": path})
