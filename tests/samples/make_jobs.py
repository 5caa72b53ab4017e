"""Writes jobs that a release has stopped halfway, each with another kind of state.

Usage, where BUILD is that release's, such as the one that `./run test-compat` leaves:

    FEDPRESS_BUILD_DIR=BUILD PYTHONPATH=BUILD/python:tests/support \
        python tests/samples/make_jobs.py tests/samples/release-VERSION

A release's samples are made once, and are never changed. They have no TLS, so nothing in them
expires. tests/faults/test_stored_jobs.py resumes them.
"""

import contextlib
import sys
from functools import partial
from pathlib import Path

import gate
import grpc
from clients import Crowd, join
from harness import wait_for
from proxy import DOWN, UP, Proxy
from sample_jobs import EXAMPLES, LOSSLESS, contribute, evaluate, make_sample, serve, trained

import fedpress

PAIRS = "rounds = 4\nclients_per_round = 2\n"


def train(clients, rounds):
    for _ in range(rounds):
        for name, client in clients.items():
            assert contribute(client, name).accepted


def optimizer(site):
    """Two rounds, and one update of the third."""
    server = serve(site, f"{PAIRS}{LOSSLESS}[aggregation]\nstrategy = 'fedadam'")
    clients = {name: join(server, name) for name in "ab"}
    train(clients, 2)
    contribute(clients["a"], "a")


def patches(site):
    """Three rounds. The folder of "a" has the model of two rounds ago."""
    server = serve(site, f"rounds = 5\n{LOSSLESS}patch = 'topk:rate=0.0625'")
    for name in "aab":
        with join(server, name, state_dir=site.folder / "a" if name == "a" else None) as client:
            contribute(client, name)
    site.round(3)


def evaluation(site):
    """Four rounds, of which the second is the best. The fourth awaits its evaluation."""
    table = "[evaluation]\nclients = 1\nevery = 1\nbest = 'score'\ngoal = 'max'\npatience = 3"
    server = serve(site, f"rounds = 9\n{LOSSLESS}{table}", "keep_checkpoints = 1")
    client = join(server, kinds=["train", "evaluate"])
    for score in [0.5, 0.9, 0.7]:
        contribute(client, "a")
        evaluate(client, score)
    contribute(client, "a")
    site.round(4)


def rollback(site):
    """Three rounds of "a", back to the first, and one of "b"."""
    server = serve(site, f"rounds = 4\n{LOSSLESS}[aggregation]\nstrategy = 'fedavgm'")
    train({"a": join(server)}, 3)
    site.round(3)
    site.run("rollback", "job.toml", "--round", 1)
    contribute(join(server, "b"), "b")
    site.round(2)


def account(site):
    """Rounds of "a", "b" and "a", of which the last is rolled back and still charged."""
    privacy = "[privacy]\nclip_norm = 1\nnoise_multiplier = 0.002\nepsilon = 480_000"
    server = serve(site, f"rounds = 9\n{LOSSLESS}{privacy}")
    for number, name in enumerate("aba", 1):
        contribute(join(server, name), name)
        site.round(number)
    site.run("rollback", "job.toml", "--round", 2)


class RecordingGate(gate.GrpcGate):
    """Holds the answers to the last step of a secure round back, and writes them to a folder."""

    def __init__(self, server, folder):
        self._folder = folder
        super().__init__(server, gate.REVEAL_UPDATE)

    def service(self, details):
        handler = super().service(details)
        if not details.method.endswith("Secure"):
            return handler
        name = self.caller(details)

        def record(requests, context):
            request = next(requests)
            if gate.fields_of(request).get(5) == gate.REVEAL_UPDATE:
                (self._folder / f"{name}.answer").write_bytes(request)
            return handler.stream_stream(iter([request]), context)

        return grpc.stream_stream_rpc_method_handler(record)


def secure_round(site, privacy=""):
    """Three masked updates; "d" has dropped out before its own.

    A client has its secrets only in memory. So the sample has the requests that the three, still
    running, would go on repeating until the server is back.
    """
    table = f"[privacy]\nsecure_aggregation = true\nbits = 16\nstep_timeout = '10s'\n{privacy}"
    server = serve(site, f"rounds = 2\nclients_per_round = 4\n{LOSSLESS}{table}")
    with (
        RecordingGate(server, site.folder) as recorder,
        gate.GrpcGate(server, gate.UPDATE) as barrier,
        Crowd() as crowd,
    ):
        for name in "abcd":
            client = join(barrier if name == "d" else recorder, name)
            crowd.start(partial(contribute, name=name), client)
        wait_for(lambda: len(recorder.held) == 3)
        server.kill()


def secure_round_with_noise(site):
    secure_round(site, "clip_norm = 16\nnoise_multiplier = 0.001")


def relay(site):
    """Two rounds through a relay, which has given "a" a provisional receipt in the third."""
    root = serve(site, f"{PAIRS}{LOSSLESS}patch = 'fp16'\n[tls]\nrelays = ['r']")
    site.run(
        "enroll", "job.toml", "r", "--relay=localhost", "-o", "r.toml", "--server", root.address
    )
    own = ["--set=server.listen=127.0.0.1:0", "--set=server.monitor="]
    east = site.listening(site.start("relay", "r.toml", *own))
    clients = {"a": join(east, "a", state_dir=site.folder / "a"), "b": join(east, "b")}
    train(clients, 2)
    assert contribute(clients["a"], "a").provisional
    wait_for(lambda: site.status()["server"]["updates"] == 1)
    credentials = site.folder / "r.toml"
    credentials.write_text(credentials.read_text().replace(root.address, "ROOT"))


def half_sent(site):
    """In the third round, the upload of "a" is cut off, and "b" does not get its receipt.

    Both have a residual, and a threshold that their codec has adapted.
    """
    compression = "[compression]\nmin_elements = 1\ndownload = 'none'\n"
    job = f"rounds = 4\nclients_per_round = 3\n{compression}"
    server = serve(site, job + "upload = ['threshold:start=0.5,form=sparse', 'none']")
    with Proxy(server.address) as link_a, Proxy(server.address) as link_b:
        links = {"a": link_a, "b": link_b}
        clients = {name: join(links[name], name, state_dir=site.folder / name) for name in "ab"}
        train(clients | {"c": join(server, "c", codecs=[])}, 2)

        def has_an_update():
            return any(site.folder.glob("state/*/spool-*/*.update"))

        def cut_short(name, hold):
            task = clients[name].next_task()
            weights = trained(task, name)
            start = links[name].moved[UP]
            links[name].hold = lambda direction: hold(direction, links[name].moved[UP] - start)
            with contextlib.suppress(fedpress.Error):
                task.submit(weights, examples=EXAMPLES[name], timeout=5)
            assert any(site.folder.glob(f"{name}/job-*/update"))

        cut_short("a", lambda direction, sent: direction == UP and sent > 100)  # The header goes.
        assert not has_an_update()
        cut_short("b", lambda direction, sent: direction == DOWN and has_an_update())
        assert has_an_update()
        server.kill()


RECIPES = [optimizer, patches, evaluation, rollback, account]
RECIPES += [secure_round, secure_round_with_noise, relay, half_sent]
for recipe in RECIPES:
    make_sample(recipe, Path(sys.argv[1]).resolve() / recipe.__name__.replace("_", "-"))
