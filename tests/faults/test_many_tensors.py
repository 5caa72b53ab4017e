"""What the number of tensors and of layer rules costs the server. Time is CPU time."""

import os
import re
import resource
from pathlib import Path

import numpy as np
import pytest
from clients import deliver, join
from harness import WITH_MONITOR, fetch, without_sanitizers
from safetensors.numpy import save_file


def resident_bytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", status)[1])


def cpu_seconds(process):
    user, system = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("glob", ["layer.{}.weight", "layer.{}.*", "*.{}.w?ight", "[l]*r.{}.*"])
def test_a_rule_for_each_tensor_costs_little_more_than_the_tensors(site, glob):
    def seconds_to_check(tensors, rules):
        model = {f"layer.{i}.weight": np.ones(1, np.float32) for i in range(tensors)}
        save_file(model, site.folder / "model.safetensors")
        layers = "".join(f"[[layer]]\nmatch = '{glob.format(i)}'\n" for i in range(rules))
        site.write_job(job=layers, server="insecure = true")
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        site.run("serve", "job.toml", "--check")
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

    # Ten times the tensors and the rules would take a hundred times as long if each met each.
    assert seconds_to_check(4000, 4000) < 25 * seconds_to_check(400, 400) + 0.5


@without_sanitizers
def test_a_tensor_costs_little_memory_and_nothing_in_a_poll(site):
    tensors = 30_000
    model = {str(i): np.ones(16, np.float32) for i in range(tensors)}
    server = site.serve_plainly(model | {"w": np.ones(1)}, flags=WITH_MONITOR)
    client = join(server)
    deliver(client)
    assert len(client.next_task(timeout=120).weights) == tensors + 1

    def poll():
        assert fetch(f"{server.monitor}/dashboard/data")[0] == 200

    poll()
    assert resident_bytes(server) < 10e6 + 1500 * tensors
    so_far = cpu_seconds(server)
    for _ in range(5):
        poll()
    assert cpu_seconds(server) - so_far < 0.25 * so_far
