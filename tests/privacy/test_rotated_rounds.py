"""Under secure aggregation and differential privacy, large values survive a narrow grid."""

import logging
import struct

import gate
import numpy as np
import pytest
from clients import join
from gate import gate_to
from harness import wait_for
from meddler import Meddler
from message_edits import field_at, rewritten, xxh3


def serve(site, model, privacy="noise_multiplier = 0.001"):
    job = "clients_per_round = 2\n[compression]\ndownload = 'none'\n"
    privacy = f"[privacy]\nsecure_aggregation = true\nclip_norm = 1\n{privacy}"
    return site.serve_plainly(model, job + privacy)


def zeros(**sizes):
    return {name: np.zeros(size, np.float32) for name, size in sizes.items()}


def spike(size, value):
    return np.float32(value) * (np.arange(size) == size // 2)


@pytest.mark.parametrize(
    ("noise", "size"), [("central", 2_200_000), ("central", 40_000), ("client", 40_000)]
)
def test_large_values_come_through_even_in_a_small_tensor(site, crowd, caplog, noise, size):
    caplog.set_level(logging.WARNING)
    model = zeros(bias=2, w=size, z=1) | {"count": np.array(7), "wide": np.zeros(3)}
    server = serve(site, model, f"noise_multiplier = 0.001\nnoise = '{noise}'")
    change = {"bias": spike(2, 0.5), "w": spike(size, 0.18), "z": np.float32(-0.6), "wide": 0.25}
    crowd.run_round([join(server, name) for name in "ab"], [change] * 2)
    result = site.model_after(1)
    for name, expected in change.items():
        assert np.abs(result[name] - expected).max() < 0.007
    assert result["count"] == 7
    assert "clipped" not in caplog.text


def test_what_a_rotated_update_has_beyond_the_grid_comes_with_the_next(site, crowd, caplog):
    caplog.set_level(logging.WARNING)
    server = serve(site, zeros(w=4000), "noise_multiplier = 0.001\nbits = 4")
    clients = [join(server, name) for name in "ab"]
    change = np.random.default_rng(1).normal(size=4000).astype(np.float32)
    change *= 0.9 / np.linalg.norm(change)
    crowd.run_round(clients, [change] * 2)
    crowd.run_round(clients, [0] * 2)
    assert "what was cut has" in caplog.text
    shares = [site.model_after(number)["w"] @ change / 0.81 for number in [1, 2]]
    assert shares == pytest.approx([0.948, 1], abs=0.018)


def test_one_client_that_cannot_rotate_leaves_the_round_as_it_is(site, crowd, caplog):
    def unable(keys):
        field = field_at(keys, 3)
        return keys[:field] + b"\0" + keys[field + 1 :]

    def on_keys(request):
        return request if 5 in gate.fields_of(request) else rewritten(request, [6], unable)

    caplog.set_level(logging.WARNING)
    server = serve(site, zeros(w=40_000))
    with Meddler(server, {"Secure": on_keys}) as meddler:
        crowd.run_round([join(server, "a"), join(meddler, "b")], [spike(40_000, 0.5)] * 2)
    assert site.model_after(1)["w"].max() == pytest.approx(127 / 4 / 200, abs=0.005)
    assert "what was cut has 68.2% of its norm" in caplog.text


def test_a_restart_unmasks_a_rotated_sum(site, crowd):
    server = serve(site, zeros(w=40_000))
    with gate_to(server, gate.REVEAL_UPDATE) as barrier:
        receipts = [crowd.deliver(join(barrier, name), spike(40_000, 0.5)) for name in "ab"]
        wait_for(lambda: len(barrier.held) == 2)
        server.kill()
        server.wait()
        site.serve()
        barrier.open()
        assert all(receipt.result().accepted for receipt in receipts)
        assert len(set(barrier.keys)) == 2
    assert np.abs(site.model_after(1)["w"] - spike(40_000, 0.5)).max() < 0.005


def test_a_stored_attempt_without_room_for_noise_still_gets_all_of_it(site, crowd):
    server = serve(site, zeros(w=1000), "noise_multiplier = 1")
    with gate_to(server, gate.REVEAL_UPDATE) as barrier:
        receipts = [crowd.deliver(join(barrier, name), 0) for name in "ab"]
        wait_for(lambda: len(barrier.held) == 2)
        server.kill()
        server.wait()
        [file] = site.folder.glob("state/*/spool-*/*.attempt")
        attempt = bytearray(file.read_bytes()[8:])
        attempt[field_at(attempt, 5)] = 0
        file.write_bytes(struct.pack("<Q", xxh3(attempt)) + attempt)
        site.serve()
        barrier.open()
        assert all(receipt.result().accepted for receipt in receipts)
    steps = site.model_after(1)["w"] * 2 * 127
    assert steps.std() == pytest.approx(127, rel=0.13)
    assert np.abs(steps - steps.round()).mean() > 0.2  # It came after the ring.
