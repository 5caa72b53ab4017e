"""What the callbacks log is read back with the trackers' own readers."""

import threading

import mlflow
import numpy as np
import psutil
import pytest
from clients import Crowd, join
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

import fedpress
from fedpress.tracking import MLflow, TensorBoard

ODD = ["top@5", "top_5", "top#5", "Größe (µm)", "../up", "a//b/", "a", "a/b", ".", "x" * 128]


def simulate(on_round, names=("loss",), rounds=2, **options):
    def run_client(client, index):
        for task in client:
            metrics = {name: task.round + place / 16 + index for place, name in enumerate(names)}
            task.submit(task.weights, examples=1, metrics=metrics)

    return fedpress.simulate(
        {"w": np.zeros(2)},
        run_client,
        clients=2,
        rounds=rounds,
        config={"rate": 0.25, "note": "text"},
        settings={"evaluation": {"clients": 2, "every": 2}},
        client_options={"kinds": ["train", "evaluate"]},
        on_round=on_round,
        **options,
    )


def read_events(folder):
    events = EventAccumulator(str(folder)).Reload()
    return {
        tag: [(one.step, make_ndarray(one.tensor_proto).item()) for one in events.Tensors(tag)]
        for tag in events.PluginTagToContent("scalars")
    }


def read_run(run_id):
    client = mlflow.MlflowClient()
    return {
        name: [(one.step, one.value) for one in client.get_metric_history(run_id, name)]
        for name in client.get_run(run_id).data.metrics
    }


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    mlflow.set_tracking_uri(f"sqlite:///{folder}/runs.db")
    experiment = mlflow.create_experiment("tests", artifact_location=str(folder))
    mlflow.set_experiment(experiment_id=experiment)
    return experiment


@pytest.fixture
def run_id(store):
    return mlflow.MlflowClient().create_run(store).info.run_id


def test_both_trackers_have_the_historys_numbers(tmp_path, run_id):
    result = simulate([TensorBoard(tmp_path / "a/b", sites=True), MLflow(run_id, sites=True)])
    for logged in (read_events(tmp_path / "a/b"), read_run(run_id)):
        assert logged["metrics/loss"] == [(1, 1.5), (2, 2.5)]
        assert logged["evaluation/loss"] == [(2, 2.5)]
        assert logged["sites/client-1/loss"] == [(2, 3)]
        assert logged["config/rate"] == [(1, 0.25), (2, 0.25)]
        assert logged["bytes_up"] == [(one["round"], one["bytes_up"]) for one in result.history]
        assert "config/note" not in logged
    assert mlflow.active_run() is None


def test_every_odd_name_has_a_curve_of_its_own(tmp_path, run_id):
    simulate([TensorBoard(tmp_path), MLflow(run_id)], ODD)
    expected = {
        f"metrics/{name}": [(1, 1.5 + place / 16), (2, 2.5 + place / 16)]
        for place, name in enumerate(ODD)
    }
    assert expected.items() <= read_events(tmp_path).items()
    logged = {name: curve for name, curve in read_run(run_id).items() if name.startswith("metrics")}
    assert sorted(logged.values()) == sorted(expected.values())
    assert logged["metrics/top_5"] == expected["metrics/top_5"]


def test_every_odd_site_has_a_curve_of_its_own(site, run_id):
    names = ["St. Mary's", "St. Mary_s", "..", "y" * 64]
    evaluation = f"[evaluation]\nclients = {len(names)}\nevery = 1\n"
    server = site.serve_plainly({"w": np.zeros(2)}, f"rounds = 1\n{evaluation}")
    site.stop()
    places = {}

    def work(client):
        for task in client:
            task.submit(task.weights, examples=1, metrics={"x" * 128: places[client]})

    with Crowd() as crowd:
        for place, name in enumerate(names):
            client = join(server, name, kinds=["train", "evaluate"])
            places[client] = place
            crowd.start(work, client)
        trackers = [TensorBoard(site.folder / "events", sites=True), MLflow(run_id, sites=True)]
        fedpress.serve(site.folder / "job.toml", on_round=trackers)
    for logged in (read_events(site.folder / "events"), read_run(run_id)):
        curves = [curve for name, curve in logged.items() if name.startswith("sites/")]
        assert sorted(curves) == [[(1, place)] for place in range(len(names))]


def test_mlflow_logs_to_the_active_run(store):
    with mlflow.start_run() as run:
        simulate(MLflow())
    assert read_run(run.info.run_id)["metrics/loss"] == [(1, 1.5), (2, 2.5)]


def test_a_resumed_job_continues_its_curve(tmp_path):
    for rounds in (2, 4):
        simulate(TensorBoard(tmp_path / "events"), rounds=rounds, folder=tmp_path / "job")
    assert read_events(tmp_path / "events")["metrics/loss"] == [(n, n + 0.5) for n in range(1, 5)]


def test_tensorboard_leaves_no_thread_or_file_open(tmp_path):
    before = set(threading.enumerate())
    board = TensorBoard(tmp_path)
    simulate(board)
    begun = set(threading.enumerate()) - before
    assert not [thread for thread in begun if not thread.name.startswith("fedpress-")]
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]


def test_tensorboard_refuses_a_url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fedpress.Error, match="expected a folder"):
        TensorBoard(tmp_path.as_uri())
