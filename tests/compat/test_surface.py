"""Every command, flag, JSON field, metric, route and Python name of a release still exists."""

import re

import numpy as np
import pytest
import surface
from builds import TODAY
from harness import Site
from safetensors.numpy import save_file

pytestmark = pytest.mark.compat


def find_surface(build, scratch):
    found = {}
    for part in surface.PARTS:
        site = Site(scratch.mktemp(part.__name__))
        site.program = build.program
        save_file({"w": np.ones(2000, np.float32)}, site.folder / "model.safetensors")
        try:
            found |= part(site, build)
        finally:
            site.stop()
    return found


def assert_covers_the_manual(release, found):
    """So that the comparison cannot pass for want of names."""
    words = set(re.findall(r"[\w/-]+", " ".join(found)))
    values = {"new", "running", "paused", "stopped", "finished", "true", "max_norm"}
    values |= {"accepted", "late", "gave back", "refused", "damaged", "dropped out"}
    fields = [name for row in release.table("commands.md", "## status") for name in row[0] + row[1]]
    expected = {name.split(".")[-1].removesuffix("[]") for name in fields} - values
    for heading in ["# Monitoring", "## Metrics"]:
        expected |= {name for row in release.table("monitoring.md", heading) for name in row[0]}
    commands = release.page("commands.md")
    expected |= set(re.findall(r"(?<![\w#-])--[a-z][a-z-]+", commands))
    assert expected - words == set()


def test_every_released_name_is_still_there(release, tmp_path_factory):
    released = find_surface(release, tmp_path_factory)
    assert_covers_the_manual(release, released)
    today = find_surface(TODAY, tmp_path_factory)
    assert surface.breaks(released, today) == []

    # The loss of a name of any kind would be noticed, and so would a new requirement.
    for name in [
        "fedpress export --before-rollback VALUE",
        "fedpress.Task.download_bytes",
        "fedpress.torch.load(module in position 1)",
        "fedpress.simulate(client_options=)",
        "status.history[].evaluation.failure: str",
        "status --round.participants[].relay: str",
        "status --csv: epsilon",
        "round.json.updates[].weight: number",
        "codecs FILE[].failure: str",
        'fedpress_refusals_total{reason="disk"}',
        "GET /readyz",
    ]:
        without = {other: needs for other, needs in today.items() if other != name}
        assert surface.breaks(released, without) == [f"{name} is gone"]
    stricter = today | {"fedpress init": ["argument 1", "--model", "--host"]}
    assert surface.breaks(released, stricter) == ["fedpress init now requires --host"]
