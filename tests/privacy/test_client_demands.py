"""What a client insists on holds whatever the server offers."""

import struct

import gate
import grpc
import numpy as np
import pytest
from clients import deliver, join
from gate import gate_to
from harness import wait_for
from meddler import Meddler, field

import fedpress

MODEL = {"w": np.zeros(2000, np.float32)}
BOTH = ["train", "evaluate"]
NOISE = "[privacy]\nclip_norm = 1\nnoise_multiplier = 1\nnoise = 'client'\n"
NOISE += "release_metrics = true\n"
EVALUATION = "[evaluation]\nevery = 1\nclients = 1\n"
KIND, PRIVACY, JOB_PRIVACY = 6, 14, 15  # Fields of a task.


def assert_refuses(client, cause):
    with client, pytest.raises(fedpress.Error, match=cause) as refusal:
        client.next_task(timeout=60)
    assert refusal.value.code == "failed_precondition"


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def rounds_taken(client):
    with client:
        return [task.round for task in client if task.submit(task.weights, examples=1).accepted]


@pytest.mark.parametrize(
    ("added", "options", "cause"),
    [
        (field(KIND, 1), {}, "an evaluate task, which the client did not ask for"),
        (field(KIND, 1), {"min_cohort": 2}, "did not ask for"),
        (field(KIND, 1), {"kinds": BOTH, "min_cohort": 2}, "has not seen that the job"),
        (field(KIND, 2), {"kinds": BOTH}, "unknown kind 2"),
        (field(KIND, 256), {"kinds": BOTH}, "unknown kind 256"),
        (field(KIND, 1) + field(PRIVACY, field(1, 2)), {"kinds": BOTH}, "with privacy terms"),
        (field(KIND, 1) + field(PRIVACY, field(6, 1)), {"kinds": BOTH}, "with privacy terms"),
    ],
)
def test_a_task_that_no_honest_server_offers_is_refused(site, added, options, cause):
    with Meddler(site.serve_plainly(MODEL)) as server:
        server.add_to_tasks(added)
        assert_refuses(join(server, **options), cause)
        assert server.calls == ["CheckIn", "Release"]


def test_a_client_that_only_evaluates_serves_no_job_with_too_little_privacy(site):
    for number, privacy in enumerate(["", NOISE]):
        server = site.serve_plainly(MODEL, privacy + EVALUATION, f"state_dir = '{number}'")
        deliver(join(server, "trainer"))
        judge = {"kinds": ["evaluate"]}
        assert_refuses(join(server, require_secure_aggregation=True, **judge), "does not use")
        assert_refuses(join(server, min_noise_multiplier=2, **judge), f"multiplier of {number},")
    assert deliver(join(server, min_noise_multiplier=1, **judge)).accepted


def test_an_evaluation_is_judged_by_the_training_that_the_client_has_seen(site):
    """That is all that a server of version 0.1 shows."""
    options = {"kinds": BOTH, "state_dir": site.folder / "device", "min_noise_multiplier": 1}

    def without_job_privacy(answer):
        task = gate.fields_of(answer)[1]
        terms = gate.fields_of(task).get(JOB_PRIVACY)
        return answer if terms is None else field(1, task.removesuffix(field(JOB_PRIVACY, terms)))

    with Meddler(site.serve_plainly(MODEL, NOISE + EVALUATION)) as server:
        server.responses["CheckIn"] = without_job_privacy
        with join(server, **options) as client:
            deliver(client)
        assert_refuses(join(server, **options | {"min_noise_multiplier": 2}), "multiplier of 1,")
        assert_refuses(join(server, **options | {"state_dir": None}), "has not seen that the job")
        with join(server, **options) as client:
            assert client.next_task(timeout=60).kind == "evaluate"


def test_an_update_that_a_laxer_run_has_left_is_not_sent(site):
    options = {"state_dir": site.folder / "device", "give_up_after": 0}
    with Meddler(site.serve_plainly(MODEL)) as server:
        server.fails["Upload"] = (grpc.StatusCode.UNAVAILABLE, "away")
        with join(server, **options) as client, pytest.raises(fedpress.Error, match="away"):
            deliver(client, 1)
        server.fails = {}
        assert_refuses(join(server, min_cohort=2, **options), "insists on secure aggregation")
        assert server.calls.count("Upload") == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"expect": MODEL | {"base": np.ones(9)}}, "the job is for another model"),
        ({"min_noise_multiplier": 1}, "min_noise_multiplier is 1"),
    ],
)
def test_a_refused_job_takes_nothing_from_the_folder_and_learns_why(site, options, cause):
    rules = "[compression]\nupload = 'topk:rate=0.1'\n[[layer]]\nmatch = 'base'\nrole = 'frozen'"
    ours = site.serve_plainly(MODEL | {"base": np.ones(9)}, NOISE + rules)
    options = options | {"state_dir": site.folder / "device"}
    with join(ours, **options) as client:
        deliver(client, 1)
    before = files_in(site.folder / "device")
    assert {"residual", "model", "manifest"} < {path.name for path in before}

    # The refusal quotes this name, and cuts it inside a character.
    other = site.serve_plainly(
        {"w": np.zeros(3), "x" + "é" * 200: np.zeros(3)}, "", "state_dir='b'"
    )
    assert_refuses(join(other, **options), cause)
    assert files_in(site.folder / "device") == before
    deliver(join(other, "b"))
    [ours] = [entry for entry in site.round(1)["participants"] if entry["name"] == "a"]
    assert ours["outcome"] == "gave back"
    assert cause in ours["reason"]


def test_a_download_cannot_swap_the_model_that_was_checked(site):
    larger = site.serve_plainly({"w": np.zeros(500_000, np.float32)}, "", "state_dir = 'larger'")
    answers = []
    with Meddler(larger) as spy, join(spy) as client:
        spy.responses["CheckIn"] = lambda answer: answers.append(answer) or answer
        client.next_task()
    manifest = gate.fields_of(gate.fields_of(answers[0])[1])[8]
    swap = field(1, b"\x19" + struct.pack("<Q", 1) + field(4, manifest))  # With the id 1.

    with Meddler(site.serve_plainly(MODEL)) as server, join(server) as client:
        task = client.next_task()
        server.responses["Download"] = lambda part: part + swap if part[0] >> 3 == 1 else part
        with pytest.raises(fedpress.Error, match=r"expected F32\[500000\], got F32\[2000\]"):
            task.fetch()
        server.responses = {}
        assert task.submit(task.weights, examples=1).accepted


def test_max_rounds_outlasts_restarts_rollbacks_and_jobs(site, caplog):
    server = site.serve_plainly(MODEL, "rounds = 50\n" + NOISE)
    folder = site.folder / "device"
    with join(server, state_dir=folder) as client:  # Rounds before the limit count too.
        deliver(client)
        client.next_task().give_back()
    assert rounds_taken(join(server, state_dir=folder, max_rounds=3)) == [2, 3]
    assert "has reached its max_rounds of 3" in caplog.text
    site.round(3)
    site.run("rollback", "job.toml", "--round", 1)
    assert rounds_taken(join(server, state_dir=folder, max_rounds=4)) == [2]

    other = site.serve_plainly(MODEL, "rounds = 50", "state_dir = 'other'")
    (site.folder / "a.toml").write_text(
        f"server = '{other.address}'\nname = 'a'\ninsecure = true\nmax_rounds = 5"
    )
    assert rounds_taken(fedpress.Client(site.folder / "a.toml", state_dir=folder)) == [1]
    assert fedpress.Client(site.folder / "a.toml", state_dir=folder).check_in().finished


def test_without_a_folder_max_rounds_holds_for_one_client_and_says_so(site, caplog):
    server = site.serve_plainly(MODEL, "rounds = 50")
    assert rounds_taken(join(server, max_rounds=2)) == [1, 2]
    assert "without a state_dir, max_rounds counts from zero" in caplog.text
    assert rounds_taken(join(server, max_rounds=0)) == []


def test_an_update_is_counted_before_it_leaves_whatever_its_fate(site):
    options = {"state_dir": site.folder / "device", "max_rounds": 2}
    counts = []

    def damage_frames(message):
        counts.append([path.name for path in (site.folder / "device/marks").glob("rounds-*")])
        return message[:-200] + bytes(200) if message[0] >> 3 == 2 else message

    with Meddler(site.serve_plainly(MODEL, NOISE)) as server, join(server, **options) as client:
        task = client.next_task()
        with pytest.raises(fedpress.Error, match="finite"):  # This never leaves.
            task.submit({"w": task.weights["w"] + np.nan}, examples=1)
        server.requests["Upload"] = damage_frames
        for _ in range(2):  # Each has fresh noise.
            with pytest.raises(fedpress.Error) as refusal:
                task.submit(task.weights, examples=1)
            assert refusal.value.code == "data_loss"
        with pytest.raises(fedpress.Error, match="reached its max_rounds of 2"):
            task.submit(task.weights, examples=1)
        assert client.next_task() is None
        assert server.calls.count("Upload") == 2
    assert (counts[0], counts[-1]) == (["rounds-1"], ["rounds-2"])


def test_the_last_update_is_delivered_after_a_restart_with_the_same_noise(site):
    options = {"state_dir": site.folder / "device", "max_rounds": 1, "give_up_after": 0}
    frames = []

    def lose_first_frame(message):
        if message[0] >> 3 == 2:
            frames.append(message)
            if len(frames) == 1:
                raise ConnectionError
        return message

    with Meddler(site.serve_plainly(MODEL, NOISE)) as server:
        server.requests["Upload"] = lose_first_frame
        with join(server, **options) as client, pytest.raises(fedpress.Error):
            deliver(client)
        assert rounds_taken(join(server, **options)) == []
    assert site.round(1)["participants"][0]["outcome"] == "accepted"
    assert frames == [frames[0]] * 2


def test_a_secure_attempt_that_starts_again_is_the_same_round(site, crowd):
    server = site.serve_plainly(MODEL, f"clients_per_round = 2\n{NOISE}secure_aggregation = true")
    with gate_to(server, gate.REVEAL_UPDATE) as watcher, gate_to(server, gate.UPDATE) as barrier:
        watcher.open()
        limited = join(watcher, state_dir=site.folder / "device", max_rounds=1)
        receipts = [crowd.deliver(limited, 0), crowd.deliver(join(barrier, "b"), 0)]
        wait_for(lambda: barrier.held)
        server.kill()
        server.wait()
        site.serve()
        barrier.open()
        assert all(receipt.result().accepted for receipt in receipts)
        assert len(set(watcher.keys)) == 2
        assert limited.next_task() is None
    assert [path.name for path in (site.folder / "device/marks").glob("rounds-*")] == ["rounds-1"]


def test_an_update_that_cannot_be_counted_does_not_leave(site):
    folder = site.folder / "device"
    with Meddler(site.serve_plainly(MODEL)) as server:
        with join(server, state_dir=folder, max_rounds=5) as client:
            task = client.next_task()
            weights = task.weights
            (folder / "marks").rename(folder / "aside")
            (folder / "marks").touch()
            with pytest.raises(fedpress.Error, match="max_rounds cannot be kept"):
                task.submit(weights, examples=1)
        (folder / "marks").unlink()
        (folder / "aside").rename(folder / "marks")
        (folder / "marks/rounds-3 (copy)").touch()
        with (
            join(server, state_dir=folder, max_rounds=5) as client,
            pytest.raises(fedpress.Error, match=r"rounds-3 \(copy\)"),
        ):
            client.next_task()
        assert "Upload" not in server.calls
