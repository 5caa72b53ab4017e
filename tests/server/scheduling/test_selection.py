import json

import numpy as np
import pytest
from clients import deliver, join
from harness import both_doors, wait_for

import fedpress

MODEL = {"w": np.zeros(1)}


def test_the_seed_decides_who_is_drawn():
    def drawn(seed):
        rounds = {}

        def run(client, index):
            for task in client:
                rounds.setdefault(task.round, set()).add(index)
                task.submit(task.weights, examples=1)

        settings = {"job": {"clients_per_round": 2, "seed": seed}, "selection": {"min_waiting": 6}}
        fedpress.simulate(MODEL, run, clients=6, rounds=12, settings=settings)
        return rounds

    first = drawn(1)
    assert first == drawn(1) != drawn(2)
    assert set().union(*first.values()) == set(range(6))


@both_doors
def test_the_draw_waits_no_longer_than_it_is_told(site):
    server = site.serve_plainly(MODEL, "[selection]\nmin_waiting = 5\nwait = '1s'")
    wait_for(lambda: "more update" in site.waiting_for())
    assert deliver(join(server)).accepted
    wait_for(lambda: "to gather" in site.waiting_for())


@both_doors
def test_extra_clients_let_a_round_leave_its_straggler_behind(site):
    server = site.serve_plainly(MODEL, "clients_per_round = 2\n[selection]\nextra_clients = 1")
    straggler = join(server, "straggler").next_task()
    deliver(join(server), 1)
    second = join(server, "b").next_task()
    assert join(server, "fourth").check_in().task is None
    second.submit({"w": second.weights["w"] + 3}, examples=1)
    wait_for(lambda: straggler.cancelled)
    assert site.model_after(1)["w"] == 2


@both_doors
def test_only_clients_with_the_required_attributes_take_part(site):
    job = "[selection.require]\napp = '>=2.9, <3'\nregion = ['eu', 'uk']"
    server = site.serve_plainly(MODEL, job)
    for app in ["2.9", "2.10.1", "v2.9.0", "2.10.0-beta", "2.9+build.7"]:
        assert deliver(
            join(server, attributes={"app": app, "region": "uk", "other": True})
        ).accepted
    for attributes, cause in [
        ({"app": "2.8.9", "region": "eu"}, 'states "2.8.9"'),
        ({"app": "2.9.0-rc.1", "region": "eu"}, 'states "2.9.0-rc.1"'),
        ({"app": "3.0", "region": "eu"}, '"app" is >=2.9, <3'),
        ({"app": "latest", "region": "eu"}, 'states "latest"'),
        ({"app": "2.9"}, '"region" is eu or uk, and this one states none'),
    ]:
        with pytest.raises(fedpress.Error, match=cause):
            join(server, attributes=attributes).next_task()


@both_doors
def test_an_attributes_value_is_any_text_and_is_quoted_where_it_is_shown(site):
    values = ["", 'iPad Pro 11"', "山田\u3000太郎", "می\u200cکنم", " a\\b\n", "Zürich"]
    server = site.serve_plainly(MODEL, f"[selection.require]\ndevice = {json.dumps(values)}")
    for value in [*values, "Zu\u0308rich"]:
        assert deliver(join(server, attributes={"device": value})).accepted
    with pytest.raises(fedpress.Error, match=r'is "" or .* states "x\\nforged"'):
        join(server, attributes={"device": "x\nforged"}).next_task()
    assert "\nforged" not in server.log()
    with pytest.raises(fedpress.Error, match='"device" may have 128 bytes'):
        join(server, attributes={"device": "x" * 129})


@both_doors
def test_the_config_follows_its_schedule_and_has_fedproxs_mu(site):
    job = """rounds = 4
    config = { rate = 0.1, epochs = 1 }
    [[job.schedule]]
    from_round = 4
    config.rate = 0.01
    [[job.schedule]]
    from_round = 2
    config = { rate = 0.05, epochs = 2 }
    [aggregation]
    strategy = "fedprox"
    mu = 0.5
    """
    seen = []
    for task in join(site.serve_plainly(MODEL, job)):
        seen.append(tuple(task.config[key] for key in ("rate", "epochs", "mu")))
        task.submit(task.weights, examples=1)
    assert seen == [(0.1, 1, 0.5), (0.05, 2, 0.5), (0.05, 2, 0.5), (0.01, 2, 0.5)]


def test_a_schedule_for_a_nested_key_leaves_its_siblings(site):
    job = "config.sgd = { rate = 0.1, momentum = 0.9 }\n[[job.schedule]]\nfrom_round = 2\n"
    client = join(site.serve_plainly(MODEL, job + "config.sgd.rate = 0.01"))
    deliver(client)
    assert client.next_task().config == {"sgd": {"rate": 0.01, "momentum": 0.9}}
    site.edit_job("sgd.rate", "sgd.rat")
    assert 'no "sgd.rat"' in site.run("serve", "job.toml", code=1)
