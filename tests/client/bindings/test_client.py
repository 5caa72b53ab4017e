import gc
import logging
import pickle
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clients import deliver, join
from harness import PYTHON_ENVIRONMENT, both_doors, wait_for

import fedpress

MODEL = {"w": np.ones(1_000_000, np.float32)}
TWO = "clients_per_round = 2"


@both_doors
def test_a_task_shows_the_offer_before_anything_is_fetched(site):
    job = "rounds = 3\nconfig = {rate = 0.5, sizes = [1, 2], deep = {name = 'é', on = true}}"
    moved = []
    with join(site.serve_plainly(MODEL, job), codecs=["fp16"], progress=moved.append) as client:
        task = client.next_task()
        assert (task.kind, task.round, task.rounds, task.cancelled) == ("train", 1, 3, False)
        assert task.config == {"rate": 0.5, "sizes": [1, 2], "deep": {"name": "é", "on": True}}
        assert 500 < task.time_left <= 600
        info = task.tensors["w"]
        assert (info.shape, info.role, info.download_codec) == ((1_000_000,), "trainable", "none")
        assert not moved
        assert task.weights is task.weights
        assert moved[-1] == fedpress.Progress(
            direction="download", bytes_done=task.download_bytes, bytes_total=task.download_bytes
        )


@both_doors
def test_a_late_task_is_cancelled_and_its_receipt_says_why(site):
    server = site.serve_plainly(MODEL, f"{TWO}\nmin_clients = 1\ngrace = '0s'")
    with join(server, "slow") as slow, join(server) as fast:
        task = slow.next_task()
        weights = task.weights
        assert deliver(fast).accepted
        wait_for(lambda: task.cancelled)
        assert "too late" in task.submit(weights, examples=1).reason
        assert slow.next_task().round == 2
        with pytest.raises(fedpress.Error, match="has ended"):
            task.submit(weights, examples=1)


@both_doors
def test_checking_in_once_and_giving_back(site):
    server = site.serve_plainly(MODEL, "rounds = 1")
    with join(server) as first, join(server, "b") as second:
        task = wait_for(lambda: first.check_in().task)  # The round opens just after the port.
        answer = second.check_in()
        assert (answer.task, answer.finished) == (None, False)
        assert answer.come_back_after >= 1
        task.give_back()
        assert task.cancelled
        assert deliver(second).accepted
        assert list(first) == []


@both_doors
def test_waiting_lets_other_threads_run_and_close_ends_it(site):
    with join(site.serve_plainly(MODEL, TWO)) as client, ThreadPoolExecutor() as pool:
        deliver(client)
        with pytest.raises(fedpress.Error) as timeout:
            client.next_task(timeout=0.05)
        assert timeout.value.code == "deadline_exceeded"
        wait_for(lambda: site.status()["server"]["waiting_clients"] == 0)
        waiting = pool.submit(client.next_task)
        wait_for(lambda: site.status()["server"]["waiting_clients"] == 1)
        with pytest.raises(fedpress.Error, match="another call"):
            client.check_in()
        client.close()
        assert waiting.exception().code == "cancelled"


WAITER = """
import sys, threading, fedpress
client = fedpress.Client(server=sys.argv[1], name="a", insecure=True)
task = client.next_task()
task.submit(task.weights, examples=1)
"""


@both_doors
def test_ctrl_c_ends_a_wait_and_leaves_the_client_usable(site):
    script = f"""{WAITER}
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
try:
    client.next_task()
except KeyboardInterrupt:
    print("interrupted", flush=True)
print("round", client.next_task().round)
"""
    server = site.serve_plainly(MODEL, TWO)
    app = site.start("-c", script, server.address, program=sys.executable, env=PYTHON_ENVIRONMENT)
    wait_for(lambda: site.status()["server"]["waiting_clients"] == 1)
    app.send_signal(signal.SIGINT)
    wait_for(lambda: "interrupted" in app.log())
    with join(server, "b") as other:
        deliver(other)
    assert app.wait(60) == 0
    assert "round 2" in app.log()


@both_doors
def test_python_can_exit_while_a_daemon_thread_waits(site):
    script = WAITER + "threading.Thread(target=client.next_task, daemon=True).start()"
    address = site.serve_plainly(MODEL, TWO).address
    app = site.start("-c", script, address, program=sys.executable, env=PYTHON_ENVIRONMENT)
    assert (app.wait(60), app.log()) == (0, "")


@both_doors
def test_an_upload_that_a_callback_broke_off_is_finished_by_the_next_run(site):
    def fall_asleep(progress):
        if progress.direction == "upload":
            raise InterruptedError

    model = {"w": np.ones(8_000_000, np.float32)}
    server = site.serve_plainly(model, "rounds = 1")
    options = {"state_dir": site.folder / "device", "codecs": []}
    with join(server, progress=fall_asleep, **options) as client:
        task = client.next_task()
        with pytest.raises(InterruptedError):
            task.submit({"w": task.weights["w"] + 1}, examples=1)
    with join(server, **options) as client:
        assert list(client) == []
    assert set(site.model_after(1)["w"]) == {2}


@both_doors
def test_giving_back_drops_an_update_that_was_broken_off(site):
    def fall_asleep(progress):
        if progress.direction == "upload":
            raise InterruptedError

    server = site.serve_plainly({"w": np.ones(2_000_000, np.float32)}, "rounds = 1")
    options = {"state_dir": site.folder / "device", "codecs": []}
    with join(server, progress=fall_asleep, **options) as client:
        task = client.next_task()
        with pytest.raises(InterruptedError):
            task.submit({"w": task.weights["w"] + 100}, examples=1)
        task.give_back()
        assert task.cancelled
    with join(server, **options) as client:
        assert deliver(client, 1).accepted
    assert set(site.model_after(1)["w"]) == {2}


@both_doors
def test_a_metric_that_is_not_finite_is_left_out_with_a_warning(site, caplog):
    server = site.serve_plainly({"w": np.ones(3)}, "[evaluation]\nevery = 1\nclients = 1")
    metrics = {"loss": 0.5, "auc": np.nan, "ratio": -np.inf}
    with join(server, kinds=["train", "evaluate"]) as client:
        assert deliver(client, metrics=metrics).accepted
        assert deliver(client, metrics=metrics).accepted
        assert client.next_task().round == 2
    [entry] = site.status()["history"]
    assert entry["metrics"] == entry["evaluation"]["metrics"] == {"loss": 0.5}
    assert caplog.text.count('metric "auc" is nan, and is left out') == 2


FORKER = """
import os, sys, time, fedpress
def join(name):
    return fedpress.Client(server=sys.argv[1], name=name, insecure=True)
def train(client):
    task = client.next_task(timeout=20)
    print("round", task.round, task.submit(task.weights, examples=1).accepted, flush=True)
def in_child(*calls):
    if os.fork() == 0:
        for call in calls:
            try:
                call()
            except fedpress.Error as error:
                print(error.code, "fork" in str(error), flush=True)
        sys.exit()  # Which destroys what it has inherited.
    assert os.wait()[1] == 0

client = join("parent")
in_child(lambda: train(client))
threads = len(os.listdir("/proc/self/task"))
task = client.next_task()
weights = task.weights
in_child(lambda: join("child"), client.next_task, task.give_back, client.close)
in_child()
print("round", task.round, task.submit(weights, examples=1).accepted, flush=True)
client.close()
while len(os.listdir("/proc/self/task")) > threads:  # gRPC's go a moment later.
    time.sleep(0.02)
in_child(lambda: train(join("child")))
"""


@both_doors
def test_a_forked_child_works_or_says_at_once_why_not_and_leaves_its_parent_alone(site):
    address = site.serve_plainly({"w": np.ones(3)}).address
    app = site.start("-c", FORKER, address, program=sys.executable, env=PYTHON_ENVIRONMENT)
    assert app.wait(60) == 0, app.log()
    refusals = ["failed_precondition True"] * 3
    assert app.log().splitlines() == ["round 1 True", *refusals, "round 2 True", "round 3 True"]


@both_doors
def test_another_architecture_is_refused_before_any_download(site):
    client = join(site.serve_plainly(MODEL), expect={"w": np.ones(5)})
    with client, pytest.raises(fedpress.Error, match="the job is for another model"):
        client.next_task()


@both_doors
def test_a_server_that_is_away_is_logged_and_given_up_on(site, caplog):
    server = site.serve_plainly(MODEL)
    server.kill()
    server.wait()
    with caplog.at_level(logging.WARNING), pytest.raises(fedpress.Error) as failure:
        join(server, give_up_after=0.2).next_task()
    assert pickle.loads(pickle.dumps(failure.value)).code == "unavailable"
    assert "retrying" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"server": None}, "fedpress enroll"),
        ({"credentials": "absent.toml"}, "absent.toml"),
        ({"insecure": False}, "expected ca, certificate and key"),
        ({"name": 7}, "name: expected a string"),
        ({"codecs": ["fp61"]}, "fp16"),
        ({"kinds": ["fit"]}, "'train' or 'evaluate'"),
        ({"give_up_after": -1}, "give_up_after"),
        ({"max_rounds": -1}, "max_rounds: expected a whole number from 0"),
        ({"max_rounds": 2.5}, "max_rounds: expected a whole number from 0"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(fedpress.Error, match=message):
        fedpress.Client(**({"server": "127.0.0.1:1", "name": "a", "insecure": True} | options))


@both_doors
def test_a_receipt_that_an_exception_hid_goes_to_the_next_call(site):
    def interrupt_once_it_is_in(progress):
        if progress.direction == "upload":
            wait_for(lambda: site.status()["round"] == 1)
            raise KeyboardInterrupt

    with join(site.serve_plainly({"w": np.ones(3)}), progress=interrupt_once_it_is_in) as client:
        task = client.next_task()
        with pytest.raises(KeyboardInterrupt):
            task.submit(task.weights, examples=1)
        with pytest.raises(fedpress.Error, match="cannot be given back"):
            task.give_back()
        assert task.submit(task.weights, examples=1).accepted


@both_doors
def test_a_dropped_client_frees_its_folder_even_from_a_cycle(site):
    class App:
        def __init__(self):
            self.client = join(server, state_dir=site.folder / "device", progress=self.show)

        def show(self, progress):
            pass

    server = site.serve_plainly(MODEL)
    App()
    gc.collect()
    assert deliver(App().client).accepted
