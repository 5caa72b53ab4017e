"""`simulate(train=...)` with PyTorch, on Dask's processes, and within a notebook's kernel."""

import os
import signal
import sys
import textwrap
import threading

import distributed
import nbclient
import nbformat
import numpy as np
import psutil
import pytest
import torch
from harness import PYTHON_PACKAGE, wait_for
from torch import nn

import fedpress
import fedpress.torch


def study(seed=1, **options):
    """Its functions are local ones, so that they are sent by value, as a script's are."""

    def network():
        return nn.Sequential(nn.Linear(8, 64), nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 1))

    def train(task, index):
        model = network()
        fedpress.torch.load(task, model)
        x = torch.randn(64, 8, generator=torch.Generator().manual_seed(index))
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for batch in torch.utils.data.DataLoader(x, 16, shuffle=True):
            optimizer.zero_grad()
            (model(batch) - batch[:, :1]).square().mean().backward()
            optimizer.step()
        task.state["tasks"] = task.state.get("tasks", 0) + 1
        metrics = {"tasks": task.state["tasks"], f"process {os.getpid()}": 1}
        task.submit(model.state_dict(), examples=len(x), metrics=metrics)

    torch.manual_seed(0)
    return fedpress.simulate(
        network().state_dict(),
        train=train,
        clients=6,
        clients_per_round=4,
        rounds=3,
        seed=seed,
        settings={"compression": {"upload": "quant:bits=4"}},
        **options,
    )


def bits(result):
    return {name: array.tobytes() for name, array in result.weights.items()}


def processes(result):
    names = {name for entry in result.history for name in entry["metrics"]} - {"tasks"}
    return {int(name.split()[1]) for name in names}


@pytest.fixture(scope="module")
def alone():
    return study(workers=1)


def test_dropout_and_shuffling_give_the_same_bits_on_any_number_of_workers(alone):
    pair = study(workers=2)
    assert (len(processes(alone)), len(processes(pair))) == (1, 2)
    assert bits(pair) == bits(alone) != bits(study(seed=2, workers=1))


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path_factory.mktemp("dask"),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.parametrize("host", [None, "127.0.0.2"])
def test_dasks_processes_give_the_same_bits_and_keep_each_clients_state(alone, dask, host):
    result = study(executor=dask.get_executor(), host=host)
    assert processes(result) == set(dask.run(os.getpid).values())
    assert bits(result) == bits(alone)
    assert result.curve("tasks") == alone.curve("tasks")
    assert result.curve("tasks")[1][-1] > 1


def test_an_exception_comes_back_from_dask(dask):
    def train(task, index):
        raise ZeroDivisionError("no data")

    with pytest.raises(ZeroDivisionError, match="no data"):
        fedpress.simulate({"w": np.zeros(2)}, train=train, clients=2, executor=dask.get_executor())


def test_a_notebook_shows_a_bar_and_goes_on_after_an_interrupt(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PYTHON_PACKAGE))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    definitions = """
        import pathlib, time
        import numpy as np
        import fedpress

        def train(task, index):
            if task.round == 3 and hangs:
                pathlib.Path("hanging").touch()
                time.sleep(600)
            task.submit({"w": task.weights["w"] + 1}, examples=1, metrics={"loss": 0.5})

        def run():
            model = {"w": np.zeros(2)}
            return fedpress.simulate(model, train=train, clients=2, rounds=4, folder="job")
    """
    cells = [textwrap.dedent(definitions), "hangs = True; run()", "hangs = False; run().weights"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    client = nbclient.NotebookClient(notebook, timeout=120, allow_errors=True)

    with client.setup_kernel(cwd=str(tmp_path)):
        kernel = psutil.Process(client.km.provisioner.pid)

        def interrupt():
            wait_for((tmp_path / "hanging").exists)
            os.killpg(kernel.pid, signal.SIGINT)  # As Jupyter's button does.

        client.execute_cell(notebook.cells[0], 0)
        thread = threading.Thread(target=interrupt)
        thread.start()
        [*_, error] = client.execute_cell(notebook.cells[1], 1).outputs
        thread.join()
        assert error.ename == "KeyboardInterrupt"
        left = [" ".join(child.cmdline()) for child in kernel.children(recursive=True)]
        assert not [command for command in left if "resource_tracker" not in command]
        outputs = client.execute_cell(notebook.cells[2], 2).outputs

    bar = "".join(output.text for output in outputs if output.output_type == "stream")
    assert "2/4" in bar
    assert "4/4" in bar
    assert "loss 0.5" in bar
    [value] = [output for output in outputs if output.output_type == "execute_result"]
    assert value.data["text/plain"] == "{'w': array([4., 4.])}"
