import json
import logging
import shutil
import struct
from functools import partial

import gate
import numpy as np
import pytest
from clients import join
from gate import gate_to
from harness import both_doors, both_doors_slow, needs_examples, wait_for
from scipy import stats

import fedpress

SIZE = 3000
MODEL = {"w": np.zeros(SIZE, np.float32)}


def serve(site, clients, job="", privacy="", model=MODEL):
    settings = f"clients_per_round = {clients}\n{job}\n[compression]\ndownload = 'none'\n"
    return site.serve_plainly(model, f"{settings}[privacy]\nsecure_aggregation = true\n{privacy}")


def stop(server):
    server.kill()
    server.wait()


def updates(clients, scale=0.01, size=SIZE):
    return np.random.default_rng(clients).normal(0, scale, (clients, size)).astype(np.float32)


def assert_within_a_step(site, number, expected):
    step = site.round(number)["secure"]["largest_step"]
    change = site.model_after(number)["w"] - site.model_after(number - 1)["w"]
    assert np.abs(change - expected).max() <= step
    return step


@pytest.mark.parametrize("step", range(6))
@both_doors_slow
def test_30_percent_of_50_clients_drop_at_each_step(site, crowd, step):
    # Those that never send keys are left out at the round's timeout.
    job = "min_clients = 35\ngrace = '1s'" if step == gate.KEYS else ""
    server = serve(site, 50, job, "step_timeout = '5s'")
    changes, weights = updates(50), np.arange(50) + 10
    with gate_to(server, step) as barrier:
        receipts = [
            crowd.deliver(
                join(barrier if i < 15 else server, f"{i:02}"), changes[i], examples=weights[i]
            )
            for i in range(50)
        ]
        assert all(receipt.result().accepted for receipt in receipts[15:])
        first = 0 if step == gate.REVEAL_UPDATE else 15  # Their updates were in already.
        mean = np.average(changes[first:], axis=0, weights=weights[first:])
        assert assert_within_a_step(site, 1, mean) < np.abs(changes).max() / 127 * 1.42
        accepted = [c["name"] for c in site.round(1)["participants"] if c["outcome"] == "accepted"]
        assert accepted == [f"{i:02}" for i in range(first, 50)]
        barrier.open()
        assert [receipt.result().accepted for receipt in receipts[:15]] == [first == 0] * 15


@both_doors_slow
def test_the_default_grid_follows_the_updates_and_64_clients_cost_14_bits(site, crowd):
    server = serve(site, 64)
    clients = [join(server, str(i)) for i in range(64)]
    for number, scale in enumerate([1e-3, 1e-1], 1):
        changes = updates(64, scale)
        crowd.run_round(clients, changes, examples=600)
        assert assert_within_a_step(site, number, changes.mean(axis=0)) < scale / 15
        record = site.round(number)
        assert (record["secure"]["ring_bits"], record["secure"]["clipped_share"]) == (14, 0)
        assert 8 * record["bytes_up"] / 64 / SIZE == pytest.approx(14, abs=0.2)


def payloads_of(update):
    """Of the chunk records in a spooled update; see docs/reference/formats.md."""
    [records] = struct.unpack_from("<Q", update, len(update) - 24)
    start = 0
    for _ in range(records):
        table = start + 4 + struct.unpack_from("<I", update, start + 4)[0]
        vtable = table - struct.unpack_from("<i", update, table)[0]
        field = table + struct.unpack_from("<H", update, vtable + 4 + 2 * 4)[0]
        vector = field + struct.unpack_from("<I", update, field)[0]
        yield update[vector + 4 : vector + 4 + struct.unpack_from("<I", update, vector)[0]]
        start += 4 + struct.unpack_from("<I", update, start)[0]


@both_doors
def test_a_spooled_update_looks_uniform_and_a_restart_unmasks_the_same_survivors(site, crowd):
    size = 4 * 65536
    server = serve(site, 4, model={"w": np.zeros(size, np.float32)})
    with gate_to(server, gate.REVEAL_UPDATE) as barrier:
        receipts = [crowd.deliver(join(barrier, name), 0.25) for name in "abcd"]
        wait_for(lambda: len(barrier.held) == 4)
        files = list(site.folder.glob("state/*/spool-*/*.update"))
        rows = []
        for file in files:
            bits = np.unpackbits(
                np.frombuffer(b"".join(payloads_of(file.read_bytes())), np.uint8), bitorder="little"
            )
            rows.append(bits.reshape(size, 10) @ (1 << np.arange(10)))
        # Not one, nor a difference of two, nor their sum before it is unmasked; nor chunk to chunk.
        for values in [*rows, rows[0] - rows[1], sum(rows), rows[0][65536:] - rows[0][:-65536]]:
            assert stats.chisquare(np.bincount(values % 1024, minlength=1024)).pvalue > 1e-7

        server.kill()
        server.wait()
        server = site.serve()
        barrier.open()
        assert all(receipt.result().accepted for receipt in receipts)
        assert len(set(barrier.keys)) == len(files) == 4
    assert_within_a_step(site, 1, 0.25)
    assert not list(site.folder.glob("state/*/spool-*/*"))


@both_doors
def test_a_failed_attempt_starts_again_with_fresh_keys_and_the_same_residual(site, crowd, caplog):
    caplog.set_level(logging.WARNING)
    server = serve(site, 3, privacy="range = 1\nstep_timeout = '2s'")
    with gate_to(server, 9) as watcher, gate_to(server, gate.UPDATE) as barrier:
        first = join(watcher, "a")
        others = [join(server, name) for name in "bc"]
        crowd.run_round([first, *others], [np.float32(1.5) * (np.arange(SIZE) < 300), 0, 0])
        assert site.round(1)["secure"]["clipped_share"] == pytest.approx(0.1 / 3, rel=1e-3)
        assert "10% of the update's values lie beyond" in caplog.text
        assert site.model_after(1)["w"][0] == pytest.approx(1 / 3)

        receipt = crowd.deliver(first, 0)
        for name in "de":
            crowd.deliver(join(barrier, name), 0)
        wait_for(lambda: "1 of its 3 clients are left" in server.log())
        assert site.status()["round"] == 1
        assert not list(site.folder.glob("state/*/spool-*/*.attempt"))
        crowd.run_round(others, [0, 0])
        assert receipt.result().accepted
        assert len(set(watcher.keys)) == 3
    assert_within_a_step(site, 2, 0.5 / 3 * (np.arange(SIZE) < 300))


@pytest.mark.parametrize("step", [gate.SHARES, gate.UPDATE])
@both_doors
def test_a_server_that_is_killed_before_unmasking_starts_again(site, crowd, step):
    server = serve(site, 3)
    with gate_to(server, step) as barrier:
        receipts = [crowd.deliver(join(barrier if n == "a" else server, n), 1) for n in "abc"]
        wait_for(lambda: barrier.held)
        server.kill()
        server.wait()
        site.serve()
        barrier.open()
        assert all(receipt.result().accepted for receipt in receipts)
    assert_within_a_step(site, 1, 1)


@both_doors
def test_every_kind_of_tensor_with_a_server_optimizer(site, crowd):
    model = {"w": np.zeros(SIZE, np.float16), "wide": np.zeros(3), "empty": np.zeros(0, np.float32)}
    model |= {"bn.running_var": np.full(50, 1e-4, np.float32), "count": np.array(7)}
    job = "[aggregation]\nstrategy = 'fedavgm'\nlearning_rate = 2\n"
    server = serve(site, 2, job + "[[layer]]\nmatch = 'tied'\nsame_as = 'wide'", model=model)
    change = {"w": np.float16(1), "wide": 1e-6, "tied": 1e-6, "count": 1}
    changes = [change | {"bn.running_var": np.float32(-1e-4)}] * 2
    crowd.run_round([join(server, name) for name in "ab"], changes)
    result = site.model_after(1)
    assert result["w"] == pytest.approx(2, rel=0.012)
    assert result["wide"] == pytest.approx(2e-6, rel=0.012)
    assert np.array_equal(result["wide"], result["tied"])
    assert result["bn.running_var"].min() >= 0
    assert result["bn.running_var"].max() < 2e-6
    assert result["count"] == 7
    assert 'such as "count", keep their values' in server.log()


def test_values_are_checked_on_the_client(site):
    task = join(serve(site, 2)).next_task()
    assert task.tensors["w"].upload_codec == "masked"
    with pytest.raises(fedpress.Error, match='tensor "w"'):
        task.submit({"w": task.weights["w"] + np.nan}, examples=1)
    with pytest.raises(fedpress.Error, match="without examples"):
        task.submit(task.weights, examples=0)


@both_doors
def test_a_client_can_insist(site):
    server = serve(site, 6)
    assert join(server, min_cohort=4, require_secure_aggregation=True).next_task().round == 1
    with pytest.raises(fedpress.Error, match="a sum of 4 updates"):
        join(server, "b", min_cohort=5).next_task()
    plain = site.serve_plainly(None, server="state_dir = 'plain'")
    (site.folder / "a.toml").write_text(
        f"server = '{plain.address}'\nname = 'a'\ninsecure = true\n"
        "require_secure_aggregation = true"
    )
    with pytest.raises(fedpress.Error, match="insists on secure aggregation"):
        fedpress.Client(site.folder / "a.toml").next_task()


def test_one_large_value_beyond_the_grid_is_warned_of(site, crowd, caplog):
    caplog.set_level(logging.WARNING)
    server = serve(site, 2, privacy="range = 1")
    crowd.run_round([join(server, name) for name in "ab"], [4 * np.eye(1, SIZE, dtype="f")[0], 0])
    assert "what was cut has 75% of its norm" in caplog.text


def test_a_job_keeps_the_fewest_in_its_sums(site):
    def refusal(*flags):
        return site.run("serve", "job.toml", *flags, code=1)

    def start(*flags):
        stop(site.serve(*flags))

    stop(serve(site, 6))
    for flags in [["--set=job.min_clients=4"], ["--set=job.clients_per_round=4", "--check"]]:
        message = refusal(*flags)
        assert "no sum of fewer than 4 updates" in message
        assert "would allow 3. Make it 5 or more" in message
    start("--set=job.clients_per_round=9")
    start("--set=job.min_clients=5")

    kept = site.folder / "state/FEWEST_IN_SUM"
    stored = kept.read_bytes()
    for damaged in [b"", stored[:8] + b"\2" + stored[9:]]:
        kept.write_bytes(damaged)
        assert "FEWEST_IN_SUM is damaged" in refusal()

    shutil.rmtree(site.folder / "state")  # The file does not speak for another job.
    kept.parent.mkdir()
    kept.write_bytes(stored)
    start("--set=job.min_clients=2")


def test_a_job_without_a_record_of_its_fewest_keeps_that_of_its_next_start(site, crowd):
    server = serve(site, 4)
    crowd.run_round([join(server, name) for name in "abcd"], [0] * 4)
    stop(server)
    (site.folder / "state/FEWEST_IN_SUM").unlink()
    server = site.serve("--set=job.min_clients=2")
    assert "has had 4 clients or more, and from now on a sum of 2 updates" in server.log()
    stop(server)

    (site.folder / "state/FEWEST_IN_SUM").unlink()
    stop(server := site.serve())
    assert "no record" not in server.log()
    assert "fewer than 3" in site.run("serve", "job.toml", "--set=job.min_clients=2", code=1)


@pytest.mark.parametrize("earlier", [1, 3])
@both_doors
def test_a_round_goes_on_after_a_restart_has_changed_its_terms(site, crowd, earlier):
    def take_part(task, client):
        while not task.submit({"w": task.weights["w"] + 1}, examples=1, timeout=120).accepted:
            task = client.next_task(timeout=60)

    server = serve(site, 3, "min_clients = 2", "step_timeout = '2s'")
    clients = [join(server, name) for name in "abc"]
    tasks = [client.next_task() for client in clients[:earlier]]
    stop(server)
    site.serve("--set=job.clients_per_round=4", "--set=job.min_clients=4")
    clients.append(join(server, "d"))
    tasks += [client.next_task() for client in clients[earlier:]]
    running = [crowd.start(partial(take_part, t), c) for t, c in zip(tasks, clients, strict=True)]
    for done in running:
        done.result()
    assert_within_a_step(site, 1, 1)


@needs_examples
@both_doors_slow
def test_the_c_and_cpp_examples_need_no_change_for_both_features_over_tls(site):
    fedpress.save({"line": np.zeros(2, np.float32)}, site.folder / "line.safetensors")
    site.run("init", ".", "--model", "line.safetensors")
    privacy = "secure_aggregation = true\nbits = 16\nclip_norm = 1\nnoise_multiplier = 0.002"
    job = f"rounds = 40\nclients_per_round = 2\nconfig.learning_rate = 0.2\n[privacy]\n{privacy}"
    site.write_job("line.safetensors", job)
    server = site.serve("--exit-when-done")
    assert "ca.key is on this server" in server.log()
    running = [server]
    for name in ["line_fit_c", "line_fit_cpp"]:
        site.run("enroll", "job.toml", name, "-o", name, "--server", server.address)
        running.append(site.start(name, program=name))
    for process in reversed(running):
        assert process.wait(120) == 0, process.log()
    assert site.model_after(40)["line"] == pytest.approx([2, 1], abs=0.05)
    assert json.loads(site.run("status", "job.toml", "--json"))["epsilon"] > 0
