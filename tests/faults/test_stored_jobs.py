"""Jobs that a release has stopped halfway resume, and end in the model that NumPy computes.

tests/samples/make_jobs.py says where each was stopped.
"""

import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dp_accounting
import grpc
import numpy as np
import pytest
from clients import Crowd, join
from gate import fields_of
from harness import ROOT, wait_for
from private_jobs import googles_epsilon
from sample_jobs import EXAMPLES, FIRST, SIZE, change, contribute, evaluate


@pytest.fixture(params=sorted(ROOT.glob("tests/samples/release-*")), ids=lambda path: path.name)
def restore(site, request):
    return lambda name: shutil.copytree(request.param / name, site.folder, dirs_exist_ok=True)


def mean(names, number):
    changes = [change(name, number).astype(float) for name in names]
    return np.average(changes, axis=0, weights=[EXAMPLES[name] for name in names])


def assert_model(model, expected, tolerance=1e-5):
    np.testing.assert_allclose(model["w"], expected, rtol=0, atol=tolerance)


def train(server, rounds):
    """Each round is a string of the names that deliver."""
    for names in rounds:
        for name in names:
            with join(server, name) as client:
                assert contribute(client, name).accepted


def finish_optimizer(site):
    train(site.serve(), ["b", "ab"])
    expected, first_moment, second_moment = FIRST.astype(float), 0, 1e-3**2
    for number in range(1, 5):
        first_moment = 0.9 * first_moment + 0.1 * mean("ab", number)
        second_moment = 0.99 * second_moment + 0.01 * mean("ab", number) ** 2
        expected += 0.01 * first_moment / (np.sqrt(second_moment) + 1e-3)
    assert_model(site.model_after(4), expected)


def test_an_optimizer_goes_on_from_its_moments(site, restore):
    restore("optimizer")
    finish_optimizer(site)


def test_a_client_catches_up_by_stored_patches(site, restore):
    restore("patches")
    master, reference, references = FIRST.astype(float), FIRST.astype(float), {}
    for number, name in enumerate("aabaa", 1):
        references[number] = reference.copy()
        master += change(name, number)
        largest = np.argsort(-np.abs(master - reference))[: SIZE // 16]
        reference[largest] = master[largest]

    server = site.serve()
    with join(server, "new") as newcomer:
        task = newcomer.next_task(timeout=60)
        whole_bytes = task.download_bytes
        assert_model(task.weights, references[4])
    with join(server, state_dir=site.folder / "a") as client:
        for number in [4, 5]:
            task = client.next_task(timeout=60)
            assert 0 < task.download_bytes < whole_bytes
            assert_model(task.weights, references[number])
            task.submit({"w": task.weights["w"] + change("a", number)}, examples=1)
    assert_model(site.model_after(5), master)


def test_the_best_model_and_the_patience_are_kept(site, restore):
    restore("evaluation")
    with join(site.serve(), kinds=["train", "evaluate"]) as client:
        evaluate(client, 0.8)
        contribute(client, "a")
        evaluate(client, 0.6)
        assert client.next_task(timeout=60) is None
    status = site.status()
    assert (status["round"], status["stopped_early"]) == (5, True)
    assert status["best"] == {"round": 2, "metric": "score", "value": 0.9}
    scores = [entry["evaluation"]["metrics"]["score"] for entry in status["history"]]
    assert scores == [0.5, 0.9, 0.7, 0.8, 0.6]
    models = FIRST + np.cumsum([mean("a", number) for number in range(1, 6)], axis=0)
    assert_model(site.model_after(5), models[4])
    assert_model(site.export("--best"), models[1])


def with_momentum(names):
    model, momentum = FIRST.astype(float), 0
    for number, name in enumerate(names, 1):
        momentum = 0.9 * momentum + change(name, number)
        model += momentum
    return model


def test_a_rolled_back_job_goes_on_and_keeps_what_was_replaced(site, restore):
    restore("rollback")
    server = site.serve()
    train(server, "cd")
    assert_model(site.model_after(4), with_momentum("abcd"))
    site.run("rollback", "job.toml", "--round", 1)  # To a round that the release has stored.
    train(server, "d")
    assert_model(site.model_after(2), with_momentum("ad"))
    rollbacks = site.status()["rollbacks"]
    assert [(each["from_round"], each["to_round"]) for each in rollbacks] == [(3, 1), (4, 1)]
    assert_model(site.export("--before-rollback", 1), with_momentum("aaa"))


def test_a_privacy_account_goes_on_for_each_client(site, restore):
    def epsilon(rounds):
        accountant = dp_accounting.rdp.RdpAccountant()
        return accountant.compose(dp_accounting.GaussianDpEvent(0.002), rounds).get_epsilon(1e-6)

    restore("account")
    assert site.status()["epsilon"] == pytest.approx(epsilon(2))
    server = site.serve()
    train(server, "ba")
    # What the release has claimed stands, until the exact account passes it.
    assert site.round(3)["epsilon"] == pytest.approx(epsilon(2))
    assert site.round(4)["epsilon"] == pytest.approx(googles_epsilon(0.002, 3))
    with join(server) as client:
        assert client.next_task(timeout=60) is None
    assert site.status()["privacy"]["budget_spent"]
    changes = [change(name, number) for number, name in enumerate("abba", 1)]
    clipped = sum(each / np.linalg.norm(each) for each in changes)
    assert_model(site.model_after(4), FIRST + clipped, tolerance=7 * 0.002 * 4**0.5)


def secure_mean(sample, names, number):
    """The step of a secure round, and how far the grid and the noise may take it."""
    if sample == "secure-round":
        return mean(names, number), 1e-4
    return sum(change(name, number) for name in names) / 4, 7 * 16 * 0.001 / 4


def run_secure_round(server):
    with Crowd() as crowd:
        started = [crowd.start(partial(contribute, name=n), join(server, n)) for n in "abcd"]
        assert all(receipt.result().accepted for receipt in started)


def repeat_stored_answer(site, server, name):
    """As the released client does until it has a receipt. Returns the receipt's outcome."""
    request = (site.folder / f"{name}.answer").read_bytes()
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        secure = channel.unary_unary("/fedpress.v1.Federation/Secure")
        metadata = [("fedpress-name-bin", name.encode())]
        receipt = wait_for(lambda: fields_of(secure(request, metadata=metadata, timeout=90)).get(4))
    return fields_of(receipt)[1]


@pytest.mark.parametrize("sample", ["secure-round", "secure-round-with-noise"])
def test_a_secure_round_is_unmasked_by_the_clients_that_waited(site, restore, sample):
    restore(sample)
    server = site.serve()
    with ThreadPoolExecutor(3) as pool:
        outcomes = pool.map(partial(repeat_stored_answer, site, server), "abc")
        assert list(outcomes) == [1] * 3  # ACCEPTED
    step, tolerance = secure_mean(sample, "abc", 1)
    first = site.model_after(1)
    assert_model(first, FIRST + step, tolerance)
    run_secure_round(server)
    step, tolerance = secure_mean(sample, "abcd", 2)
    assert_model(site.model_after(2), first["w"] + step, tolerance)


def test_a_secure_round_starts_again_if_its_clients_are_gone(site, restore):
    restore("secure-round")
    server = site.serve("--set=job.round_timeout=200ms", "--set=privacy.step_timeout=200ms")
    wait_for(lambda: not any(site.folder.glob("state/*/spool-*/*.attempt")))
    server.terminate()
    server.wait()
    run_secure_round(site.serve())  # With the job's own timeouts, which a busy machine can meet.
    step, tolerance = secure_mean("secure-round", "abcd", 1)
    assert_model(site.model_after(1), FIRST + step, tolerance)


def test_a_relay_and_its_client_go_on_from_their_folders(site, restore):
    restore("relay")
    credentials = site.folder / "r.toml"
    credentials.write_text(credentials.read_text().replace("ROOT", site.serve().address))
    own = ["--set=server.listen=127.0.0.1:0", "--set=server.monitor="]
    relay = site.listening(site.start("relay", "r.toml", *own))
    with Crowd() as crowd:
        # The kept update is the only one of "a" for round 3, so its next task is of round 4.
        first = crowd.start(partial(contribute, name="a"), join(relay, state_dir=site.folder / "a"))
        second = crowd.start(lambda b: [contribute(b, "b") for _ in range(2)], join(relay, "b"))
        assert all(receipt.accepted for receipt in [first.result(), *second.result()])
        assert_model(site.model_after(4), FIRST + sum(mean("ab", n) for n in range(1, 5)))
    assert [entry["clients"] for entry in site.status()["history"]] == [2] * 4


def thresholded(name):
    """The sum of what `threshold:start=0.5` sends in four rounds, each so dense that it rises."""
    owed, sent = np.zeros(SIZE), np.zeros(SIZE)
    for number in range(1, 5):
        threshold = 0.5 * 2 ** ((number - 1) / 20)
        owed += change(name, number)
        step = threshold * np.sign(owed) * (np.abs(owed) >= threshold)
        owed, sent = owed - step, sent + step
    return sent


def test_half_sent_updates_count_once_with_their_residuals_and_codec_state(site, restore):
    restore("half-sent")
    server = site.serve()
    with Crowd() as crowd:
        started = [
            crowd.start(partial(contribute, name=n), join(server, n, state_dir=site.folder / n))
            for n in "ab"
        ]
        with join(server, "c", codecs=[]) as client:
            assert all(contribute(client, "c").accepted for _ in range(2))
        assert all(receipt.result().accepted for receipt in started)
    sums = [thresholded("a"), thresholded("b"), sum(change("c", n) for n in range(1, 5))]
    weights = [EXAMPLES[name] for name in "abc"]
    assert_model(site.model_after(4), FIRST + np.average(sums, axis=0, weights=weights))


def test_a_flipped_value_in_a_sample_would_be_noticed(site, restore):
    """Every hash is brought up to date, so only the comparison with NumPy can notice."""
    restore("optimizer")
    [moments] = site.folder.glob("state/*/round-000002-*.strategy")
    [record] = site.folder.glob("state/*/round-000002-*.json")
    data = bytearray(moments.read_bytes())
    data[-2] ^= 0x40
    for file, referrer in [(moments, record), (record, site.folder / "state/CURRENT")]:
        hashes = [hashlib.sha256(each).hexdigest().encode() for each in [file.read_bytes(), data]]
        file.write_bytes(data)
        data = referrer.read_bytes().replace(*hashes)
    referrer.write_bytes(data)
    with pytest.raises(AssertionError, match=r"Mismatched elements: 1 / 128"):
        finish_optimizer(site)
