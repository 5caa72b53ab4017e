"""`task.state`, in memory and in a state folder."""

import numpy as np
import pytest
from clients import deliver, join

import fedpress


def count(client, submits=True):
    """Returns the count that the task has found, and its receipt."""
    task = client.next_task(timeout=60)
    found = int(task.state.get("count", 0))
    task.state["count"] = found + 1
    return found, task.submit(task.weights, examples=1) if submits else task.give_back()


@pytest.mark.parametrize("has_folder", [False, True])
def test_changes_last_only_with_an_update_that_counts(site, has_folder):
    server = site.serve_plainly({"w": np.zeros(2)}, "[selection]\nextra_clients = 1")
    options = {"state_dir": site.folder / "app"} if has_folder else {}
    client = join(server, **options)
    assert [count(client)[0], count(client, submits=False)[0]] == [0, 1]
    assert deliver(join(server, "b")).accepted

    task = client.next_task(timeout=60)
    weights = task.weights
    task.state["count"] += 10
    with pytest.raises(fedpress.Error, match="NaN"):
        task.submit({"w": weights["w"] * np.nan}, examples=1)
    assert deliver(join(server, "b")).accepted
    assert not task.submit(weights, examples=1).accepted
    if has_folder:
        client.close()
        client = join(server, **options)
    assert [count(client)[0], count(client)[0]] == [1, 2]


def test_another_job_at_the_same_address_begins_with_no_state(site):
    server = site.serve_plainly({"w": np.zeros(2)})
    client = join(server, state_dir=site.folder / "app")
    assert [count(client)[0], count(client)[0]] == [0, 1]
    server.kill()
    server.wait()
    site.serve("--set=server.state_dir=other")
    assert count(client)[0] == 0


@pytest.mark.parametrize("is_in_time", [False, True])
def test_a_later_run_learns_whether_a_change_counts(site, is_in_time):
    server = site.serve_plainly({"w": np.zeros(2)}, "[selection]\nextra_clients = 1")
    client = join(server, state_dir=site.folder / "app")
    task = client.next_task(timeout=60)
    weights, task.state["count"] = task.weights, 1
    server.kill()
    server.wait()
    with pytest.raises(fedpress.Error, match="time"):
        task.submit(weights, examples=1, timeout=0.5)
    client.close()
    site.serve()
    assert is_in_time or deliver(join(server, "b")).accepted
    assert count(join(server, state_dir=site.folder / "app"))[0] == is_in_time
