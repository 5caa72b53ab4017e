import re
import tomllib

import pytest
from harness import BUILD, ROOT, call, needs_examples


def run_demo(folder, *flags):
    """Returns the accuracy, and how many clients have dialled a URL."""
    folder.mkdir()
    for program in ["fedpress", "fashion_client", "fashion_model"]:
        (folder / program).symlink_to(BUILD / program)
    output = call(ROOT / "examples/fashion_mnist/demo.sh", folder, "--rounds", 2, *flags)
    assert output.count(": 10 clients,") == 2
    files = [tomllib.loads(file.read_text()) for file in folder.glob("demo/site-*.toml")]
    urls = sum(file["server"].startswith("https://") for file in files)
    return float(re.search(r"Test accuracy: ([\d.]+)%", output)[1]), urls


@needs_examples
def test_the_demo_is_as_accurate_with_half_of_its_clients_on_each_door(tmp_path):
    accuracy, urls = run_demo(tmp_path / "grpc")
    assert accuracy > 60
    assert urls == 0
    # The model's last bits differ from one run of the demo to the next, whatever the door.
    assert run_demo(tmp_path / "both", "--https") == (pytest.approx(accuracy, abs=0.3), 5)
