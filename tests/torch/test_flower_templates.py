"""The projects that `flwr new` made, from the last wheel that has them, under today's Flower."""

import string
import sys
import zipfile

import numpy as np
import pytest
from harness import PYTHON_ENVIRONMENT, ROOT, call

import fedpress
import fedpress.flower

VERSION = "1.24.0"
SITES = 2

# In place of flwr_datasets, which downloads from a hub: scikit-learn's digits, enlarged.
LOCAL_DATA = """
import numpy as np
from sklearn.datasets import load_digits

class Rows:
    def __init__(self, columns, transform=None):
        self.columns, self.transform = columns, transform

    def __len__(self):
        return len(self.columns["label"])

    def __getitem__(self, key):
        if isinstance(key, str):
            return self.columns[key]
        batch = self.transform({name: [column[key]] for name, column in self.columns.items()})
        return {name: column[0] for name, column in batch.items()}

    def part(self, rows):
        return Rows({name: column[rows] for name, column in self.columns.items()})

    def with_format(self, name):
        return self

    def train_test_split(self, test_size, seed):
        cut = int(len(self) * test_size)
        return Splits(train=self.part(slice(cut, None)), test=self.part(slice(cut)))

class Splits(dict):
    def with_transform(self, transform):
        return {name: Rows(rows.columns, transform) for name, rows in self.items()}

class FederatedDataset:
    def __init__(self, dataset, partitioners):
        digits = load_digits()
        large = (15 * digits.images).astype(np.uint8).repeat(4, 1).repeat(4, 2)
        columns = {"img": np.stack([large] * 3, -1), "image": large[:, 2:30, 2:30]}
        self.rows, self.count = Rows(columns | {"label": digits.target}), partitioners["train"]

    def load_partition(self, index, split="train"):
        return self.rows.part(slice(index, None, self.count))
"""


@pytest.fixture(scope="module")
def templates():
    folder = ROOT / "build/flower-templates"
    wheel = folder / f"flwr-{VERSION}-py3-none-any.whl"
    if not wheel.exists():
        call(sys.executable, "-m", "pip", "download", "--no-deps", f"flwr=={VERSION}", "-d", folder)
    return zipfile.Path(wheel, "flwr/cli/new/templates/app/")


def render(templates, kind, folder):
    files = {
        "pyproject.toml": f"pyproject.{kind}.toml.tpl",
        "made/__init__.py": "code/__init__.py.tpl",
        "made/client_app.py": f"code/client.{kind}.py.tpl",
        "made/task.py": f"code/task.{kind}.py.tpl",
    }
    names = dict.fromkeys(["import_name", "package_name", "project_name", "username"], "made")
    (folder / "made").mkdir()
    for name, source in files.items():
        template = string.Template((templates / source).read_text())
        (folder / name).write_text(template.substitute(names, framework_str=kind))
    (folder / "flwr_datasets").mkdir()
    (folder / "flwr_datasets/__init__.py").write_text(LOCAL_DATA)
    (folder / "flwr_datasets/partitioner.py").write_text(
        "def IidPartitioner(num_partitions):\n    return num_partitions\n"
    )


@pytest.fixture
def run(templates, tmp_path):
    def run(kind, first, *, rounds=3, run_config=None, **options):
        """`first` is the expression with which the template's ServerApp begins."""
        render(templates, kind, tmp_path)
        script = (
            "import fedpress.flower, torch; from flwr.app import ArrayRecord; "
            f"from made.task import *; torch.manual_seed(0); fedpress.flower.save({first}, 'first')"
        )
        call(sys.executable, "-c", script, cwd=tmp_path, env=PYTHON_ENVIRONMENT)
        train = fedpress.flower.from_app(
            tmp_path, run_config=run_config, node_config={"num-partitions": SITES}
        )
        settings = {"evaluation": {"clients": SITES, "every": 1}}
        return fedpress.simulate(
            tmp_path / "first",
            train=train,
            clients=SITES,
            rounds=rounds,
            settings=settings,
            **options,
        )

    return run


def test_the_numpy_template(run):
    result = run("numpy", "ArrayRecord(get_dummy_model())")
    [array] = fedpress.flower.to_list(result.weights)
    assert 1 < array[0, 0] < 4  # Each round adds noise from 0 to 1.
    metrics = result.history[-1]["evaluation"]["metrics"]
    assert list(metrics) == [f"random_metric.{place}" for place in range(3)]


def test_the_pytorch_template(run):
    result = run("pytorch", "ArrayRecord(Net().state_dict())", config={"lr": 0.003})
    assert result.curve("eval_acc")[1][-1] > 0.8
    assert result.weights["conv1.weight"].shape == (6, 3, 5, 5)


def test_the_pytorch_template_with_a_client_fn(run):
    result = run("pytorch_legacy_api", "get_weights(Net())", run_config={"local-epochs": 2})
    assert result.curve("accuracy")[1][-1] > 0.8


def test_the_scikit_learn_template(run):
    first = "ArrayRecord([np.zeros((10, 784)), np.zeros(10)])"
    result = run("sklearn", first, run_config={"local-epochs": 5})
    assert result.curve("accuracy")[1][-1] > 0.85


def test_the_jax_template(run):
    result = run("jax", "ArrayRecord(get_params(load_model((3,))))", rounds=2)
    first, second = result.curve("train_loss")[1]
    assert second < first / 100
    assert list(map(np.shape, fedpress.flower.to_list(result.weights))) == [(), (3,)]
