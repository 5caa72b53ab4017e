import struct

import gate
import numpy as np
import pytest
from clients import join
from gate import gate_to
from harness import wait_for
from meddler import Meddler, field
from private_jobs import googles_epsilon, restart, serve

import fedpress

MODEL = {"w": np.zeros(60_000, np.float32)}
NOISE = "clip_norm = 2\nnoise_multiplier = 1.5\nnoise = 'distributed'\nsecure_aggregation = true"


def serve_cohort(site, clients, job="", privacy=""):
    settings = f"{NOISE}\nstep_timeout = '2s'\n{privacy}"
    return serve(site, settings, f"clients_per_round = {clients}\n{job}", MODEL)


def test_the_fewest_survivors_still_have_all_the_noise(site, crowd):
    server = serve_cohort(site, 9)
    with gate_to(server, gate.UPDATE) as barrier:
        receipts = [crowd.deliver(join(barrier if i < 3 else server, str(i)), 0) for i in range(9)]
        assert all(receipt.result().accepted for receipt in receipts[3:])
    assert site.round(1)["clients"] == 6
    assert 9 * site.model_after(1)["w"].std() == pytest.approx(3, rel=0.015)
    assert not list(site.folder.glob("state/*/*/noise.seed"))


@pytest.mark.parametrize("bits", [2, 24])
def test_the_noise_is_whole_on_any_grid(site, crowd, bits):
    server = serve_cohort(site, 3, privacy=f"bits = {bits}")
    crowd.run_round([join(server, name) for name in "abc"], [0] * 3)
    assert 3 * site.model_after(1)["w"].std() == pytest.approx(3 * 1.5**0.5, rel=0.015)


def test_a_sum_that_fails_while_it_is_unmasked_is_charged(site, crowd):
    server = serve_cohort(site, 3, "round_timeout = '3s'")
    with gate_to(server, gate.REVEAL_UPDATE) as barrier:
        for name in "abc":
            crowd.deliver(join(barrier, name), 0)
        wait_for(lambda: len(barrier.held) == 3)
        restart(site, server)
        record = site.round(1)
    assert "unmasking has failed" in record["failure"]
    assert [client["name"] for client in record["participants"]] == list("abc")
    assert record["epsilon"] == pytest.approx(googles_epsilon(1.5, 1))
    assert not site.model_after(1)["w"].any()


@pytest.mark.parametrize("is_running", [True, False])
def test_so_is_one_that_a_rollback_drops(site, crowd, is_running):
    server = serve_cohort(site, 2)
    crowd.run_round([join(server, name) for name in "ab"], [0, 0])
    with gate_to(server, gate.REVEAL_UPDATE) as barrier:
        clients = [join(barrier, name) for name in "ab"]
        for client in clients:
            crowd.deliver(client, 0)
        wait_for(lambda: len(barrier.held) == 2)
        if not is_running:
            server.kill()
            server.wait()
        site.run("rollback", "job.toml", "--round", 0)
        for client in clients:
            client.close()
    assert site.status()["epsilon"] == pytest.approx(googles_epsilon(1.5, 2))
    server = restart(site, server)
    crowd.run_round([join(server, name) for name in "ab"], [0, 0])
    assert site.round(1)["epsilon"] == pytest.approx(googles_epsilon(1.5, 3))


def test_each_attempt_that_gets_a_clients_codes_counts_towards_its_own_limit(site, crowd):
    server = serve_cohort(site, 2)
    client = join(server, max_rounds=1, state_dir=site.folder / "a")
    with gate_to(server, gate.UPDATE) as barrier:
        receipt = crowd.deliver(client, 0)
        crowd.deliver(join(barrier, "b"), 0)
        assert "reached its max_rounds of 1" in receipt.result().reason
    assert client.next_task() is None
    assert site.status()["epsilon"] == 0


def test_a_client_can_insist_on_the_noise_in_the_sum(site, crowd):
    server = serve_cohort(site, 2, privacy="clip_quantile = 0.5")
    with pytest.raises(fedpress.Error, match=r"multiplier of 1\.5, and the client's min_distr"):
        join(server, "x", min_distributed_noise=1.6).next_task()
    with pytest.raises(fedpress.Error, match="min_distributed_noise would accept"):
        join(server, "y", min_noise_multiplier=0.1).next_task()
    crowd.run_round([join(server, name, min_distributed_noise=1.5) for name in "ab"], [0, 0])


def test_it_refuses_the_servers_own_noise(site):
    server = serve(site, NOISE.replace("distributed", "central"), "clients_per_round = 2")
    with pytest.raises(fedpress.Error, match="can see a sum with a noise multiplier of 0,"):
        join(server, min_distributed_noise=0.1).next_task()


@pytest.mark.parametrize("edit", [b"\x19" + struct.pack("<d", 1e-9), field(8, 0)])
def test_neighbours_that_are_told_to_add_other_noise_do_not_count(site, crowd, edit):
    server = serve_cohort(site, 3)
    with Meddler(server) as meddler:
        meddler.add_to_tasks(field(14, edit))
        receipt = crowd.deliver(join(server, "a"), 0)
        for name in "bc":
            crowd.deliver(join(meddler, name), 0)
        assert "on the terms that it was given" in receipt.result().reason
