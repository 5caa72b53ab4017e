"""What holds under secure aggregation when a client or the server departs from the protocol."""

import logging
import struct

import numpy as np
import pytest
from clients import join
from gate import fields_of
from meddler import Meddler
from message_edits import field_at, rewritten, vector_at, xxh3

SIZE = 1000


def serve(site, clients, privacy):
    job = f"clients_per_round = {clients}\n[compression]\ndownload = 'none'\n"
    model = {"w": np.zeros(SIZE, np.float32)}
    return site.serve_plainly(model, f"{job}[privacy]\nsecure_aggregation = true\n{privacy}")


def add_half_the_ring(frame):
    """To each masked value in a frame that has the model's only chunk."""
    frame = bytearray(frame)
    payload = vector_at(frame, 4, root=4)
    bits = np.unpackbits(np.frombuffer(frame[payload], np.uint8), bitorder="little")
    bits.reshape(SIZE, -1)[:, -1] ^= 1
    frame[payload] = np.packbits(bits, bitorder="little").tobytes()
    checksum = xxh3(frame[payload], seed=9 * 0x9E3779B97F4A7C15)
    struct.pack_into("<Q", frame, field_at(frame, 3, root=4), checksum)
    return bytes(frame)


def test_a_client_that_wraps_the_sum_learns_no_more_than_the_noise_allows(site, crowd):
    server = serve(site, 2, "clip_norm = 1\nnoise_multiplier = 1")
    signs = np.random.default_rng(1).choice(np.float32([-1, 1]), SIZE)
    upload = {"Upload": lambda request: rewritten(request, [2], add_half_the_ring)}
    with Meddler(server, requests=upload) as meddler:
        crowd.run_round([join(server, "a"), join(meddler, "b")], [signs / 32, 0])
    result = site.model_after(1)["w"]
    assert np.abs(result).mean() > 0.7  # It has spoiled the sum, which nobody can prevent.
    # A 32nd of a deviation lets 51% of the signs show.
    assert np.mean(np.sign(result) == signs) == pytest.approx(0.5, abs=0.11)


def test_a_client_that_wraps_the_vote_learns_no_more_than_the_noise_allows(site, crowd):
    def wrap(tallies):
        return tallies[:-1] + bytes([tallies[-1] ^ 128])

    server = serve(site, 2, "clip_norm = 1\nclip_quantile = 0.5\nnoise_multiplier = 100")
    with Meddler(server, {"Upload": lambda request: rewritten(request, [1, 9], wrap)}) as meddler:
        clients = [join(server, "a"), join(meddler, "b")]
        for _ in range(20):  # Always the same votes.
            crowd.run_round(clients, [1e6, 0])
    steps = np.diff(np.log([1, *(entry["next_clip_norm"] for entry in site.status()["history"])]))
    assert np.abs(steps) == pytest.approx([0.3] * 20)
    assert steps.min() < 0 < steps.max()


def test_a_server_cannot_single_a_client_out_by_giving_the_others_a_tiny_clip_norm(site, crowd):
    def shrink(response):
        return rewritten(response, [1, 14, 2], lambda _: struct.pack("<d", 1e-9))

    server = serve(site, 3, "clip_norm = 1\nnoise_multiplier = 0.001\nstep_timeout = '2s'")
    with Meddler(server, responses={"CheckIn": shrink}) as meddler:
        parties = [(server, "a"), (meddler, "b"), (meddler, "c")]
        receipts = [crowd.deliver(join(*party), 0.01) for party in parties]
        assert [receipt.result().accepted for receipt in receipts] == [False] * 3
    assert "only 1 clients have dealt it shares on the terms" in receipts[0].result().reason
    assert site.status()["round"] == 0


def test_a_client_that_insists_is_told_of_neighbours_that_bind_no_terms(site, crowd, caplog):
    def unmark(keys):
        last = vector_at(keys, 0).start + 31
        return keys[:last] + bytes([keys[last] & 127]) + keys[last + 1 :]

    def on_keys(request):  # Without TLS they are not signed.
        return request if 5 in fields_of(request) else rewritten(request, [6], unmark)

    caplog.set_level(logging.WARNING)
    server = serve(site, 4, "step_timeout = '2s'")
    with Meddler(server, {"Secure": on_keys}) as meddler:
        clients = [join(server, "a", min_cohort=2), join(server, "b"), join(server, "c")]
        for receipt in [crowd.deliver(client, 0) for client in [*clients, join(meddler, "d")]]:
            receipt.result()
    assert caplog.text.count("an older SDK runs on 1 of the client's neighbours") == 1
