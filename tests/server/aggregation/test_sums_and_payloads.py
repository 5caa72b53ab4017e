"""The roles that are not averaged."""

import copy

import numpy as np
import pytest
from clients import Crowd, join
from harness import both_doors
from safetensors.numpy import save_file

import fedpress

SUMS = "[[layer]]\nmatch = 'total.*'\nrole = 'sum'\n"
SECURE = "[privacy]\nsecure_aggregation = true\nstep_timeout = '1s'\n"


def model(counts=5):
    return {"w": np.zeros(2), "total.counts": np.zeros(counts, np.int64), "total.x": np.zeros(3)}


def values_of(index, counts=5):
    random = np.random.default_rng(index)
    return {
        "total.counts": random.integers(-(2**60), 2**60, counts),
        "total.x": random.normal(size=3) * [1e-3, 1, 1e15],
    }


def send(values, examples):
    def work(client):
        task = client.next_task(timeout=60)
        return task.submit({"w": task.weights["w"] + 1} | values, examples=examples, timeout=60)

    return work


def check_sums(trained, sent):
    assert np.array_equal(trained["total.counts"], sum(values["total.counts"] for values in sent))
    np.testing.assert_allclose(
        trained["total.x"], sum(values["total.x"] for values in sent), rtol=1e-14
    )


@pytest.mark.parametrize(
    "settings",
    [
        "[aggregation]\nstrategy = 'fedadam'\nmax_norm = 0.1\n[compression]\nbudget_bits = 0.1\n",
        "[aggregation]\nstrategy = 'krum'\n",
        SECURE,
    ],
)
def test_each_round_gives_the_plain_sum_of_its_own_values(site, settings):
    server = site.serve_plainly(model(), f"clients_per_round = 5\n{settings}{SUMS}")
    clients = [join(server, str(index)) for index in range(5)]
    with Crowd() as crowd:
        for number in (1, 2):
            sent = [values_of(10 * number + index) for index in range(5)]
            receipts = [
                crowd.start(send(sent[index], 10**index), client)
                for index, client in enumerate(clients)
            ]
            assert all(receipt.result().accepted for receipt in receipts)
            check_sums(site.model_after(number), sent)
        task = clients[0].next_task(timeout=60)
        assert task.tensors["total.x"].role == "sum"
        check_sums(task.fetch(np.float32), sent)


@both_doors
def test_the_largest_secure_sum_is_exact_without_those_who_drop_out(site):
    size = 32768 - 3
    first = model() | {"total.counts": np.zeros(3, np.int64), "total.x": np.zeros(size)}
    server = site.serve_plainly(first, f"clients_per_round = 3\n{SECURE}{SUMS}")
    sent = [
        {"total.counts": np.array([1, 2, index]), "total.x": np.arange(size) / 8 - index}
        for index in range(3)
    ]
    leaver = join(server, "2")
    task = leaver.next_task(timeout=60)
    with pytest.raises(fedpress.Error, match=r'"total\.x".*below 2\^80'):
        task.submit(task.weights | {"total.x": np.full(size, 1e30)}, examples=1)
    with pytest.raises(fedpress.Error, match="time"):
        task.submit(task.weights | sent[2], examples=1, timeout=0.5)
    with Crowd() as crowd:
        receipts = [crowd.start(send(sent[index], 1), join(server, str(index))) for index in (0, 1)]
        assert all(receipt.result().accepted for receipt in receipts)
    check_sums(site.model_after(1), sent[:2])


@pytest.mark.parametrize("second", [7, 2**62])
def test_relays_pass_on_sums_and_their_overflow(site, second):
    root = site.serve_plainly(model(1), f"clients_per_round = 3\n{SUMS}[tls]\nrelays = ['r']")
    site.run("enroll", "job.toml", "r", "--relay=localhost", "-o", "r.toml")
    relay = site.start_relay("r.toml", "--set=server.state_dir=relay")
    sent = [
        values_of(index, 1) | {"total.counts": np.array([count])}
        for index, count in enumerate([2**62, second, -5])
    ]
    for index, server in enumerate([relay, relay, root]):
        assert send(sent[index], 1 + index)(join(server, str(index))).accepted
    if second == 7:
        check_sums(site.model_after(1), sent)
    else:
        assert 'would overflow tensor "total.counts"' in site.round(1)["failure"]


@pytest.mark.parametrize(
    ("tensor", "settings", "cause"),
    [
        (np.zeros(2, np.float32), SUMS, "a sum must be I64 or F64"),
        (np.zeros(2), SUMS + "upload = 'quant'", "sums travel lossless"),
        (
            np.zeros(2),
            SUMS + "[privacy]\nclip_norm = 1\nepsilon = 1",
            "outside differential privacy",
        ),
        (np.zeros(32769), SUMS + SECURE, "may have 32768"),
        (np.zeros(9, np.uint8), SUMS.replace("sum", "payload"), "needs a rule of your own"),
        (np.zeros(9), SUMS.replace("sum", "payload"), "must be U8"),
    ],
)
def test_a_role_that_cannot_work_stops_start_up(site, tensor, settings, cause):
    save_file({"total.x": tensor}, site.folder / "model.safetensors")
    site.write_job(job=settings, server="insecure = true")
    assert cause in site.run("serve", "job.toml", code=1)


def test_counts_without_a_role_are_warned_of(site):
    first = model() | {"bn.num_batches_tracked": np.array(0), "ids": np.arange(4)}
    assert 'such as "total.counts" the job takes the maximum' in site.serve_plainly(first).log()


def test_a_hook_gets_each_clients_bytes_and_its_own_go_to_them_all(tmp_path):
    def run_client(client, index):
        for task in client:
            with pytest.raises(fedpress.Error, match="its capacity is 1048576"):
                task.submit({"notes": bytes(2**20 + 1)}, examples=1)
            task.submit({"notes": b"%d\0%d" % (index, len(task.weights["notes"]))}, examples=1)

    def join_up(weights, updates):
        return {
            "notes": b",".join(
                [weights["notes"], *(update.payloads["notes"] for update in updates)]
            )
        }

    result = fedpress.simulate(
        {"notes": fedpress.Payload(b"x")},
        run_client,
        clients=2,
        rounds=2,
        aggregate=join_up,
        evaluate=lambda weights: {"bytes": len(weights["notes"])},
    )
    assert result.weights == {"notes": b"x,0\x001,1\x001,0\x009,1\x009"}
    assert result.curve("bytes")[1] == [9, 17]
    assert max(entry["bytes_up"] + entry["bytes_down"] for entry in result.history) < 10_000
    fedpress.save(result.weights, tmp_path / "again")
    assert fedpress.load(tmp_path / "again")["notes"].capacity == 2**20


def test_a_large_payload_is_copied_with_its_capacity():
    copied = copy.deepcopy(fedpress.Payload(bytes(2**20 + 1), capacity=2**21))
    assert (len(copied), copied.capacity) == (2**20 + 1, 2**21)
