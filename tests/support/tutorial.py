"""Follows docs/tutorial.md as a reader does."""

import re

from harness import ROOT, call, free_port

PAGE = (ROOT / "docs/tutorial.md").read_text()
INSTALL, *STEPS = re.findall(r"```sh\n(.*?)```", PAGE, re.S)


def follow_tutorial(folder, env):
    """Does all that comes after INSTALL, with `python` and `fedpress` from the PATH of `env`."""
    for name, code in re.findall(r"Save [^`]* as `(\w+\.py)`.*?```python\n(.*?)```", PAGE, re.S):
        (folder / name).write_text(code)
    ports = {"FEDPRESS_SERVER__LISTEN": f"127.0.0.1:{free_port()}", "FEDPRESS_SERVER__MONITOR": ""}
    study, *deployment = STEPS
    printed = call("bash", "-ec", study, cwd=folder, env=env)
    printed += call("bash", "-ec", "".join(deployment), cwd=folder, env=env | ports)
    accuracy = {
        name: float(value) for name, value in re.findall(r"^(\w+) (0\.\d+)$", printed, re.M)
    }
    assert accuracy["scaffold"] > accuracy["fedavg"] + 0.01 > 0.8
    assert abs(accuracy["deployed"] - accuracy["scaffold"]) < 0.01
    assert (folder / "comparison.png").read_bytes().startswith(b"\x89PNG")
    return accuracy
