"""Under secure aggregation, metrics and evaluations reach the server only as sums."""

import struct

import gate
import numpy as np
import pytest
from clients import join
from gate import gate_to
from harness import both_doors, wait_for
from meddler import Meddler, field
from private_jobs import SMALL, restart, serve

import fedpress

SECURE = "secure_aggregation = true\nstep_timeout = '2s'"
LOSSES, EXAMPLES = [0.8125, -3.5, 1e9, 2**-20], [1001, 2003, 3, 40_009]


def stored(site):
    return "".join(file.read_text() for file in site.folder.glob("state/*/round-*.json"))


def evaluate(client, **report):
    task = client.next_task(timeout=60)
    task.fetch()
    return task.submit(timeout=120, **report)


def start_evaluating(crowd, address, number, **options):
    client = join(address, f"judge-{number}", kinds=["evaluate"], **options)
    report = {"examples": EXAMPLES[number], "metrics": {"loss": LOSSES[number]}}
    return crowd.start(lambda client: evaluate(client, **report), client)


def serve_evaluation(site, crowd, evaluation="clients = 4", privacy=""):
    job = f"rounds = 1\nclients_per_round = 4\n[evaluation]\n{evaluation}"
    server = serve(site, f"{SECURE}\n{privacy}", job)
    crowd.run_round([join(server, name) for name in "abcd"], [0] * 4)
    return server


def evaluation_of(site):
    return wait_for(lambda: site.round(1).get("evaluation"))


@pytest.mark.parametrize("weighting", ["examples", "equal"])
def test_no_clients_metric_crosses_the_wire(site, crowd, weighting):
    server = serve(site, SECURE, f"clients_per_round = 4\n[aggregation]\nweighting = '{weighting}'")
    sent = []

    def record(message):
        sent.append(message)
        return message

    own = [{"rare": 7, "most": 1}, {"most": 2}, {"most": 4, "rare": 1}, {"most": 1e30}]
    with Meddler(server, requests={"Secure": record, "Upload": record}) as meddler:
        receipts = [
            crowd.deliver(
                join(meddler, str(i), require_summed_reports=True),
                0,
                examples=EXAMPLES[i],
                metrics={"loss": LOSSES[i], **own[i]},
            )
            for i in range(4)
        ]
        assert all(receipt.result().accepted for receipt in receipts)
    record = site.round(1)
    assert record["examples"] == sum(EXAMPLES)
    assert record["metrics"] == {
        "loss": pytest.approx(np.average(LOSSES, weights=EXAMPLES), rel=1e-14),
        "most": pytest.approx(np.average([1, 2, 4], weights=EXAMPLES[:3])),
    }
    assert not any(client["metrics"] for client in record["participants"])
    wire = b"".join(sent)
    assert not any(struct.pack("<d", loss) in wire for loss in LOSSES)
    assert (field(3, 40_009) in wire) == ("40009" in stored(site)) == (weighting == "examples")


def test_the_sum_is_of_the_survivors_and_outlasts_a_restart(site, crowd):
    server = serve(site, SECURE, "clients_per_round = 4")
    with gate_to(server, gate.UPDATE) as dropped, gate_to(server, gate.REVEAL_UPDATE) as held:
        for i in range(4):
            client = join(held if i else dropped, str(i))
            crowd.deliver(client, 0, examples=EXAMPLES[i], metrics={"loss": LOSSES[i]})
        wait_for(lambda: len(held.held) == 3)
        restart(site, server)
        held.open()
        mean = np.average(LOSSES[1:], weights=EXAMPLES[1:])
        assert site.round(1)["metrics"] == {"loss": pytest.approx(mean)}


@both_doors
def test_an_evaluation_is_a_secure_sum(site, crowd):
    server = serve_evaluation(site, crowd, "clients = 4\nevery = 1\nbest = 'loss'\ngoal = 'min'")
    receipts = [start_evaluating(crowd, server, i, require_summed_reports=True) for i in range(4)]
    assert all(receipt.result().accepted for receipt in receipts)
    evaluation = evaluation_of(site)
    mean = np.average(LOSSES, weights=EXAMPLES)
    assert (evaluation["clients"], evaluation["examples"]) == (4, sum(EXAMPLES))
    assert evaluation["metrics"]["loss"] == site.status()["best"]["value"] == pytest.approx(mean)
    assert evaluation["sites"] == []
    assert not any(str(secret) in stored(site) for secret in [40_009, 0.8125])


def test_an_evaluation_survives_a_drop_out_and_a_restart(site, crowd):
    server = serve_evaluation(site, crowd)
    with gate_to(server, gate.UPDATE) as dropped, gate_to(server, gate.REVEAL_UPDATE) as held:
        receipts = [start_evaluating(crowd, held if i else dropped, i) for i in range(4)]
        wait_for(lambda: len(held.held) == 3)
        restart(site, server)
        held.open()
        assert all(receipt.result().accepted for receipt in receipts[1:])
        assert len(set(held.keys)) == 3
    mean = np.average(LOSSES[1:], weights=EXAMPLES[1:])
    assert evaluation_of(site)["metrics"] == {"loss": pytest.approx(mean)}


def test_too_few_evaluators_give_no_sum_and_hold_nothing_up(site, crowd):
    server = serve_evaluation(site, crowd, "clients = 4\ntimeout = '3s'")
    assert not start_evaluating(crowd, server, 0).result().accepted
    evaluation = evaluation_of(site)
    assert evaluation["metrics"] == {}
    assert "1 client cannot make sure of a sum of 2" in evaluation["warning"]
    assert site.status()["state"] == "finished"


@pytest.mark.parametrize(
    ("evaluation", "privacy"), [("clients = 1", ""), ("clients = 2", "sum_reports = false")]
)
def test_where_reports_are_open_a_client_can_refuse(site, crowd, evaluation, privacy):
    server = serve_evaluation(site, crowd, evaluation, privacy)
    assert ("report openly" in server.log()) == (not privacy)
    with pytest.raises(fedpress.Error, match="would see those of its evaluate tasks"):
        start_evaluating(crowd, server, 3, require_summed_reports=True).result()
    for number in range(int(evaluation[-1])):
        assert start_evaluating(crowd, server, number).result().accepted
    assert evaluation_of(site)["sites"][0]["metrics"] == {"loss": LOSSES[0]}


def test_a_client_refuses_a_small_sum_before_it_takes_a_seat(site, crowd):
    server = serve_evaluation(site, crowd, "clients = 2")
    options = {"kinds": ["evaluate"], "min_cohort": 3, "require_summed_reports": True}
    with pytest.raises(fedpress.Error, match="as few as 2 reports, and min_cohort is 3"):
        join(server, "judge", **options).next_task(timeout=60)


def test_a_waiting_evaluator_is_let_go_if_reports_become_open(site, crowd):
    server = serve_evaluation(site, crowd)
    waiting = start_evaluating(crowd, server, 0)
    wait_for(lambda: "3 more" in site.waiting_for())
    job_file = site.folder / "job.toml"
    job_file.write_text(job_file.read_text().replace(SECURE, f"{SECURE}\nsum_reports = false"))
    server = restart(site, server)
    assert not waiting.result().accepted
    for judge in [start_evaluating(crowd, server, number) for number in range(4)]:
        assert judge.result().accepted
    assert evaluation_of(site)["examples"] == sum(EXAMPLES)


def test_a_sites_own_epsilon_stays_its_own(site, crowd):
    server = serve(site, SECURE, "clients_per_round = 2")
    for name, epsilon in [("a", 1.5), ("b", 2.50001)]:
        metrics = {"fedpress.epsilon": epsilon, "fedpress.delta": 1e-5, "loss": 1}
        crowd.deliver(join(server, name), 0, metrics=metrics)
    assert site.round(1)["metrics"] == {"loss": 1}
    site.run("rollback", "job.toml", "--round", 0)
    assert site.status()["self_reported_privacy"][0] == {"name": "a", "epsilon": 1.5, "delta": 1e-5}
    assert "self-reported: epsilon 2.501 at most" in site.run("status", "job.toml")


def train(task, index):
    weights = task.weights if task.kind == "train" else task.fetch() and None
    task.submit(weights, examples=EXAMPLES[index], metrics={"loss": LOSSES[index]})


def test_a_simulation_on_workers_sums_them_too():
    settings = {"privacy": {"secure_aggregation": True}, "evaluation": {"clients": 4, "every": 1}}
    result = fedpress.simulate(
        SMALL, train=train, clients=4, rounds=2, settings=settings, workers=1
    )
    mean = {"loss": pytest.approx(np.average(LOSSES, weights=EXAMPLES))}
    for entry in result.history:
        assert (entry["metrics"], entry["evaluation"]["metrics"]) == (mean, mean)
