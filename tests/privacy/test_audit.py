"""Canary clients each move a value of their own, and the released models are searched for them.

With `-s`, each test prints its bound. FEDPRESS_CANARIES sets how many there are.
"""

import contextlib
import os
import struct

import numpy as np
import pytest
from audit import epsilon_at_least
from clients import join
from harness import BUILD, wait_for, without_sanitizers
from meddler import Meddler, field
from private_jobs import released_sums, serve, statement, strategy_matrix

CANARIES = int(os.environ.get("FEDPRESS_CANARIES", 60))
SIZE = 80_000
SECURE = "secure_aggregation = true"
# For each mode: its settings, with an epsilon of about 5; its cohort; and each canary's rounds.
MODES = {
    "central": ("noise_multiplier = 1.4", 20, 2),
    "central-secure": (f"noise_multiplier = 1.4\n{SECURE}", 20, 2),
    "dp-ftrl": ("noise_multiplier = 2\nnoise = 'dp-ftrl'", 20, 2),
    "dp-ftrl-secure": (f"noise_multiplier = 2\nnoise = 'dp-ftrl'\n{SECURE}", 20, 2),
    "distributed": (f"noise_multiplier = 1\nnoise = 'distributed'\n{SECURE}", 20, 1),
    "client": ("noise_multiplier = 1\nnoise = 'client'", 1, 1),  # So the model shows each update.
}
pytestmark = [without_sanitizers, pytest.mark.parametrize("is_broken", [False, True])]


def change_of(canary):
    return (np.arange(SIZE) == canary).astype(np.float32)


def start(site, privacy, job, is_broken):
    """Returns the server and the epsilon that the job claims."""
    model = {"w": np.zeros(SIZE, np.float32)}
    env = os.environ | {"LD_PRELOAD": str(BUILD / "libweak_noise.so")} if is_broken else None
    server = serve(
        site, f"clip_norm = 1\n{privacy}", job, model, server="keep_checkpoints = 0", env=env
    )
    return server, statement(site)


def judge(scores, stated, is_broken):
    bound = epsilon_at_least(scores[:CANARIES], scores[CANARIES:], stated["delta"])
    print(f"epsilon is at least {bound:.2f}, and is claimed to be {stated['epsilon']:.2f}")
    assert (bound > stated["epsilon"]) == is_broken


@pytest.mark.parametrize("mode", MODES)
def test_canaries_pass_the_claim_only_if_the_noise_is_broken(site, crowd, mode, is_broken):
    privacy, cohort, turns = MODES[mode]
    groups = CANARIES // cohort
    rounds = groups * turns
    job = f"rounds = {rounds}\nclients_per_round = {cohort}\n[selection]\nmin_separation = {groups}"
    server, stated = start(site, privacy, job, is_broken)
    with contextlib.ExitStack() as stack:
        if is_broken and stated["noise"] in ("distributed", "client"):
            server = stack.enter_context(Meddler(server))
            server.add_to_tasks(field(14, b"\x19" + struct.pack("<d", 1 / 8)))  # Its noise_stddev.
        for number in range(rounds):
            canaries = range(number % groups, CANARIES, groups)
            clients = [join(server, str(canary)) for canary in canaries]
            crowd.run_round(clients, list(map(change_of, canaries)))
            for client in clients:
                client.close()

    # Each value is scored as if a canary of some group had moved it, by the likelihood ratio.
    matrix = strategy_matrix(stated, rounds)
    whitened = matrix @ released_sums(site, rounds, cohort)
    scores = np.empty(SIZE)
    for group in range(groups):
        signal = matrix[:, group::groups].sum(axis=1)
        scores[group::groups] = signal @ whitened[:, group::groups] / np.linalg.norm(signal)
    judge(scores, stated, is_broken)


def test_the_same_under_sampling(site, crowd, is_broken):
    job = f"rounds = 3\nclients_per_round = 30\nround_timeout = '{CANARIES // 30}s'"
    job += "\ntask_lease = '1m'"
    server, stated = start(site, "noise_multiplier = 1.3\nsampling_rate = 0.5", job, is_broken)
    site.run("pause", "job.toml")

    def take_part(client, canary):
        for task in client:
            task.submit({"w": task.weights["w"] + change_of(canary)}, examples=1)

    for canary in range(CANARIES):
        crowd.start(
            lambda client, canary=canary: take_part(client, canary), join(server, str(canary))
        )
    wait_for(lambda: site.status()["server"]["waiting_clients"] == CANARIES)
    site.run("resume", "job.toml")
    judge(released_sums(site, 3, 30).max(axis=0), stated, is_broken)
