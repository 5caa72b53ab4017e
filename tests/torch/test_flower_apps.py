"""Flower's `ClientApp`, with Flower's own aggregation as the reference."""

import logging
import re
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from clients import join
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import arrays_size_mod, fixedclipping_mod, message_size_mod
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords, aggregate_metricrecords
from torch import nn

import fedpress
import fedpress.flower
from fedpress.flower import from_app

NAMED = {"z": np.zeros(2, np.float32), "a": np.ones(2, np.float32)}


def twelve():
    """Arrays of one shape, so that only their order tells them apart."""
    return [np.full(2, position, np.float32) for position in range(12)]


def content(arrays, examples=1, **metrics):
    records = {"metrics": MetricRecord({"num-examples": examples, **metrics})}
    return RecordDict(records | ({} if arrays is None else {"arrays": ArrayRecord(arrays)}))


def app_of(answer, mods=None):
    """`answer` gives the reply's content, from the message's and the context."""
    app = ClientApp(mods=mods)

    @app.train()
    def train(message, context):
        return Message(answer(message.content, context), reply_to=message)

    return app


def echo(given, _):
    return content(dict(given["arrays"]))


def first_task(site, model, job=""):
    return join(site.serve_plainly(model, job)).next_task(timeout=60)


def step(arrays, rate, number, index):
    trained = [array * 0.9 + rate * number * index * place for place, array in enumerate(arrays)]
    return content(trained, index + 1, loss=index / number, by_class=[1.0 * index, 2.0**index])


def test_an_app_gives_what_flowers_fedavg_gives(tmp_path):
    def answer(given, context):
        arrays, number = given["arrays"].to_numpy_ndarrays(), given["config"]["server-round"]
        return step(arrays, context.run_config["rate"], number, context.node_config["partition-id"])

    app = app_of(answer, [message_size_mod, arrays_size_mod])

    @app.evaluate()
    def evaluate(message, context):
        last = float(message.content["arrays"].to_numpy_ndarrays()[-1][0])
        sites = context.node_config["num-partitions"]
        return Message(content(None, last=last, sites=sites, odd=np.nan), reply_to=message)

    expected = ArrayRecord(twelve())
    fedpress.flower.save(expected, tmp_path / "first")
    result = fedpress.simulate(
        tmp_path / "first",
        train=from_app(app, run_config={"rate": 0.25}, node_config={"num-partitions": 3}),
        clients=3,
        rounds=2,
        settings={"evaluation": {"clients": 3, "every": 1}},
    )
    for entry in result.history:
        replies = [step(expected.to_numpy_ndarrays(), 0.25, entry["round"], i) for i in range(3)]
        expected = aggregate_arrayrecords(replies, "num-examples")
        means = aggregate_metricrecords(replies, "num-examples")
        by_class = dict(zip(["by_class.0", "by_class.1"], means["by_class"], strict=True))
        assert entry["metrics"] == pytest.approx({"loss": means["loss"], **by_class})
        last = expected["11"].numpy()[0]
        assert entry["evaluation"]["metrics"] == pytest.approx({"last": last, "sites": 3})
    np.testing.assert_allclose(
        fedpress.flower.to_list(result.weights), expected.to_numpy_ndarrays(), rtol=1e-6
    )


def test_each_client_keeps_its_own_state_within_its_lifespan():
    def answer(given, context):
        context.state["log"]["steps"].append("train")
        seen = context.state.setdefault("seen", ArrayRecord([np.zeros(1)] * 11))
        seen["10"] = Array(seen["10"].numpy() + context.node_id)
        total = float(seen.to_numpy_ndarrays()[-1][0])
        order = [["enter", "train", "exit"].index(name) for name in context.state["log"]["steps"]]
        return content(dict(given["arrays"]), total=total, order=order)

    app = app_of(answer)

    @app.lifespan()
    def lifespan(context):
        context.state.setdefault("log", ConfigRecord({"steps": []}))["steps"].append("enter")
        yield
        context.state["log"]["steps"].append("exit")

    result = fedpress.simulate(NAMED, train=from_app(app), clients=3, rounds=3)
    assert result.curve("total")[1] == pytest.approx([1, 2, 3])
    last = result.history[1]["metrics"]
    assert [last[f"order.{place}"] for place in range(5)] == pytest.approx([0, 1, 2, 0, 1])


def test_a_deployed_app_keeps_its_state_through_a_restart(site):
    def answer(given, context):
        tally = context.state.setdefault("tally", MetricRecord({"tasks": 0}))
        tally["tasks"] += 1
        part = context.node_config["partition-id"]
        return content(dict(given["arrays"]), tasks=tally["tasks"], part=part)

    server = site.serve_plainly(NAMED)
    for number in (1, 2):
        train = from_app(app_of(answer), node_config=lambda index: {"partition-id": 7 + index})
        with join(server, state_dir=site.folder / "kept") as client:
            assert train(client.next_task(timeout=60), 1).accepted
        assert site.round(number)["metrics"] == {"tasks": number, "part": 8}


class Stepper(NumPyClient):
    def fit(self, parameters, config):
        moved = [array + config["server_round"] * place for place, array in enumerate(parameters)]
        return moved, 3, {"site": "text", "mu": config["proximal_mu"]}

    def evaluate(self, parameters, config):
        return float(parameters[0][0]), 5, {"last": float(parameters[-1][0])}


def test_a_client_fn_app_takes_real_names_in_the_stated_order(site):
    job = "rounds = 2\n[job.config]\nmu = 0.5\n[evaluation]\nclients = 1\nevery = 2\n"
    train = from_app(ClientApp(lambda context: Stepper().to_client()), order=NAMED)
    server = site.serve_plainly(NAMED, job)
    for task in join(server, kinds=["train", "evaluate"]):
        assert train(task, 0).accepted
    assert {name: array[0] for name, array in site.export().items()} == {"z": 0, "a": 4}
    assert site.round(2)["metrics"] == {"mu": 0.5}
    assert site.round(2)["evaluation"]["metrics"] == {"loss": 0, "last": 4}


@pytest.mark.parametrize(
    "app",
    [
        app_of(lambda given, _: given["arrays"].to_numpy_ndarrays()),
        app_of(lambda given, _: given["arrays"].copy().to_numpy_ndarrays(keep_input=False)),
        app_of(lambda given, _: list(given["arrays"].values())),
        app_of(lambda given, _: list(given["arrays"].to_torch_state_dict().values())),
        app_of(lambda given, _: content(list(NAMED.values()))),
        app_of(echo, [fixedclipping_mod]),
        ClientApp(lambda context: Stepper().to_client()),
    ],
)
def test_a_model_with_real_names_is_never_a_list_of_unknown_order(site, app):
    task = first_task(site, NAMED, "[job.config]\nclipping_norm = 1.0")
    with pytest.raises(fedpress.Error, match=r"list, and .* order=net\.state_dict"):
        from_app(app)(task, 0)


def test_such_a_model_is_no_list_when_it_comes_back_from_the_state(site):
    def answer(given, context):
        if "last" in context.state:
            context.state["last"].to_numpy_ndarrays()
        context.state["last"] = given["arrays"]
        return echo(given, context)

    train, client = from_app(app_of(answer)), join(site.serve_plainly(NAMED))
    assert train(client.next_task(timeout=60), 0).accepted
    with pytest.raises(fedpress.Error, match="as a list"):
        train(client.next_task(timeout=60), 0)


def test_flowers_clipping_mod_works_on_a_module_once_the_order_is_stated(site, caplog):
    net = nn.Linear(3, 1)

    def answer(given, _):
        state = given["arrays"].to_torch_state_dict()
        return content({"weight": state["weight"] + 5, "bias": state["bias"] + 5})

    app = app_of(answer, [fixedclipping_mod])
    fedpress.flower.save(ArrayRecord(net.state_dict()), site.folder / "model.safetensors")
    client = join(site.serve_plainly(None, "[job.config]\nclipping_norm = 1.0"))
    assert from_app(app)(client.next_task(timeout=60), 0) is None
    assert "order=net.state_dict()" in caplog.text
    assert from_app(app, order=net.state_dict())(client.next_task(timeout=60), 0).accepted
    for name, array in site.model_after(1).items():
        np.testing.assert_allclose(array, net.state_dict()[name] + 0.5, atol=1e-6)


def test_a_list_in_any_dtype_comes_in_order_with_the_jobs_config(site):
    def answer(given, _):
        arrays = given["arrays"].to_numpy_ndarrays()
        assert [array[0] for array in arrays] == list(range(12))
        assert dict(given["config"]) == {"server-round": 1, "sizes": [1, 2], "adam.beta": 0.5}
        assert given["config"].get("absent") is None
        return content([2 * array for array in arrays])

    model = {str(place): array.astype(ml_dtypes.bfloat16) for place, array in enumerate(twelve())}
    task = first_task(site, model, "[job.config]\nsizes = [1, 2]\nadam = {beta = 0.5}")
    assert from_app(app_of(answer))(task, 0).accepted
    assert site.model_after(1)["10"][0] == 20


def test_a_payload_is_an_array_of_bytes_whose_length_may_change():
    def answer(given, _):
        return content([np.append(given["arrays"]["0"].numpy(), np.uint8(ord("x")))])

    result = fedpress.simulate(
        {"0": fedpress.Payload()},
        train=from_app(app_of(answer)),
        aggregate=lambda weights, updates: updates[0].payloads,
        clients=1,
        rounds=2,
    )
    assert result.weights == {"0": b"xx"}


def test_a_round_goes_on_without_a_client_that_replies_with_an_error():
    def answer(given, context):
        if context.node_id == 1:
            return Error(7, "no data today")
        return content({name: torch.full([2], 1.0 + context.node_id) for name in NAMED})

    settings = {"job": {"min_clients": 2}}
    train = from_app(app_of(answer))
    result = fedpress.simulate(NAMED, train=train, clients=3, rounds=1, settings=settings)
    assert result.weights["z"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("app", "reason"),
    [
        (app_of(lambda *_: Error(7, "no data today")), "no data today"),
        (ClientApp(lambda context: NumPyClient().to_client()), "does not implement `fit`"),
    ],
)
def test_the_reason_for_a_failure_is_logged(site, caplog, app, reason):
    task = first_task(site, NAMED)
    assert from_app(app, order=NAMED)(task, 0) is None
    assert task.cancelled
    assert reason in caplog.text


def test_a_list_too_long_for_a_report_is_left_out(site, caplog):
    app = app_of(lambda given, _: content(dict(given["arrays"]), steps=[0.5] * 256, loss=1.0))
    with caplog.at_level(logging.WARNING, "fedpress"):
        assert from_app(app)(first_task(site, NAMED), 0).accepted
    assert site.round(1)["metrics"] == {"loss": 1}
    assert "'steps' is left out" in caplog.text


@pytest.mark.parametrize(
    ("answer", "options", "job", "cause"),
    [
        (lambda given, _: RecordDict({"a": given["arrays"]}), {}, "", '"num-examples"'),
        (lambda *_: content(None), {}, "", "one ArrayRecord, and has 0"),
        (lambda *_: content(twelve()), {"order": NAMED}, "", "12 arrays, and the job has 2"),
        (lambda *_: content({"b": torch.ones(2)}), {}, "", "'b', which the job lacks"),
        (lambda _, context: context.node_config["num-partitions"], {}, "", "node_config={"),
        (lambda given, _: given["config"]["lr"], {}, "", "no 'lr'. No ServerApp runs"),
        (lambda given, _: dict(given["config"])["lr"], {"run_config": {"lr": 1}}, "", "no 'lr'"),
        (echo, {"order": ["z", "b"]}, "", "order= has tensor 'a'"),
        (echo, {"order": NAMED}, "[[layer]]\nmatch = 'a'\nrole = 'local'", "'a' local"),
    ],
)
def test_an_app_that_does_not_fit_the_job_is_told_why(site, answer, options, job, cause):
    with pytest.raises(fedpress.Error, match=re.escape(cause)):
        from_app(app_of(answer), **options)(first_task(site, NAMED, job), 0)


def test_the_apps_own_key_error_is_passed_on(site):
    with pytest.raises(KeyError, match="absent"):
        from_app(app_of(lambda _, context: context.state["absent"]))(first_task(site, NAMED), 0)


def test_an_app_by_names_gets_no_local_tensors(site):
    def answer(given, context):
        assert list(given["arrays"]) == ["z"]
        return echo(given, context)

    task = first_task(site, NAMED, "[[layer]]\nmatch = 'a'\nrole = 'local'")
    assert from_app(app_of(answer))(task, 0).accepted


def test_scaffold_is_refused():
    settings = {"aggregation": {"strategy": "scaffold"}}
    with pytest.raises(fedpress.Error, match="SCAFFOLD"):
        fedpress.simulate(NAMED, train=from_app(app_of(echo)), clients=1, settings=settings)


def write_project(folder):
    folder.mkdir()
    (folder / "pyproject.toml").write_text(
        "[project]\nname = 'tiny'\nversion = '1.0.0'\ndescription = ''\nlicense = 'MIT'\n"
        "[tool.flwr.app]\npublisher = 'us'\nconfig = {rate = 1, adam = {beta = 2, eps = 3}}\n"
        "components = {serverapp = 'absent:app', clientapp = 'tiny_app:app'}\n"
    )
    (folder / "tiny_app.py").write_text(
        "from flwr.app import Message, MetricRecord\n"
        "from flwr.clientapp import ClientApp\n"
        "app = ClientApp()\n"
        "@app.train()\n"
        "def train(message, context):\n"
        "    message.content['m'] = MetricRecord({'num-examples': 1, **context.run_config})\n"
        "    return Message(message.content, reply_to=message)\n"
    )
    return folder


def test_a_project_has_its_own_run_config_and_never_a_namesakes_app(site, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    one, other = (write_project(site.folder / name) for name in ("one", "other"))
    client = join(site.serve_plainly(NAMED))
    from_app(one, run_config={"adam": {"beta": 5}})(client.next_task(timeout=60), 0)
    assert site.round(1)["metrics"] == {"rate": 1, "adam.beta": 5, "adam.eps": 3}
    with pytest.raises(fedpress.Error, match="has imported tiny_app from"):
        from_app(other)(client.next_task(timeout=60), 0)
    with pytest.raises(fedpress.Error, match="no key 'rat'; its keys are rate, adam"):
        from_app(one, run_config={"rat": 2})


@pytest.mark.parametrize(
    ("app", "options", "cause"),
    [
        ("nowhere", {}, "is no Flower project"),
        (Stepper(), {}, "got Stepper"),
        (ClientApp(), {"node_config": 3}, "node_config: expected a dict"),
        (ClientApp(), {"order": nn.Linear(1, 1)}, "order: expected a list of names"),
        (ClientApp(), {"order": {"a", "b"}}, "order: expected a list of names"),
        (ClientApp(), {"order": ["a", "b", "a"]}, "'a' is there twice"),
    ],
)
def test_bad_arguments_are_refused_at_once(app, options, cause):
    with pytest.raises(fedpress.Error, match=cause):
        from_app(app, **options)
