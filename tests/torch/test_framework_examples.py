"""Each example runs as a script does, and what it leaves is checked without its own helpers."""

import runpy
import sys

import numpy as np
import peft
import pytest
import torch
import transformers
import xgboost
from harness import PYTHON_ENVIRONMENT, ROOT, call

import fedpress
import fedpress.torch


@pytest.fixture
def example(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")

    return run


def test_peft_loads_the_adapter_that_the_trainer_example_writes(example, tmp_path):
    left = example("huggingface/trainer_adapter.py", tmp_path, ROOT / "LICENSE", ROOT / "README.md")
    result = left["result"]
    assert all(".lora_" in name for name in result.weights)
    assert max(entry["bytes_down"] for entry in result.history) < 2 * 600_000

    tokens = torch.tensor([passage["input_ids"] for passage in left["texts"][0][::8]])
    base = transformers.AutoModelForCausalLM.from_pretrained(left["BASE"])
    own = left["network"]().eval()
    fedpress.torch.load(result.weights, own)
    with torch.no_grad():
        before = base(tokens, labels=tokens)
        after = peft.PeftModel.from_pretrained(base, tmp_path)(tokens, labels=tokens)
        torch.testing.assert_close(after.logits, own(tokens).logits, rtol=0, atol=0)
    assert after.loss < before.loss - 0.05


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_keras_example_learns(backend):
    script = ROOT / "examples/keras/keras_digits.py"
    printed = call(sys.executable, script, env=PYTHON_ENVIRONMENT | {"KERAS_BACKEND": backend})
    assert float(printed.removeprefix("accuracy: ").rstrip("%\n")) > 90


def test_the_jax_example_learns():
    # In a process of its own, since JAX warns of every later fork.
    printed = call(sys.executable, ROOT / "examples/jax/jax_digits.py", env=PYTHON_ENVIRONMENT)
    assert float(printed.removeprefix("accuracy: ").rstrip("%\n")) > 90


def test_sites_that_each_lack_most_classes_fit_a_model_of_all(example):
    left = example("scikit_learn/linear_digits.py")
    assert {len(set(left["labels"][left["owners"] == site])) for site in range(5)} == {4}
    weights = left["result"].weights
    scores = left["test_images"] @ weights["coef"].T + weights["intercept"]
    assert np.mean(scores.argmax(1) == left["test_labels"]) > 0.9


def test_fedbn_serves_sites_whose_features_differ(example):
    def accuracies(result):
        return [site["metrics"]["accuracy"] for site in result.history[-1]["evaluation"]["sites"]]

    own = example("pytorch/fedbn.py")["result"]
    shared = example("pytorch/fedbn.py", "--shared")["result"]
    assert min(accuracies(own)) > 0.85
    assert min(accuracies(shared)) < 0.6
    assert not own.weights["norm.running_mean"].any()
    assert shared.weights["norm.running_mean"].any()


def test_the_shared_forest_adds_the_weighted_mean_of_the_sites_own_boosting(example):
    left = example("xgboost/shared_forest.py")
    sites, parameters = left["sites"], left["PARAMETERS"]
    # Only margins pass from round to round here, so no tree is ever merged.
    parts = [x for x, _ in sites] + [left["test_x"]]
    margins = [np.zeros(len(x)) for x in parts]
    for _ in range(5):
        boosters = [
            xgboost.train(parameters, xgboost.DMatrix(x, y, base_margin=margins[site]), 2)
            for site, (x, y) in enumerate(sites)
        ]
        for part, x in enumerate(parts):
            steps = [booster.inplace_predict(x, predict_type="margin") for booster in boosters]
            margins[part] += np.average(steps, 0, [len(y) for _, y in sites])

    forest = xgboost.Booster(model_file=bytearray(left["result"].weights["forest"]))
    assert forest.num_boosted_rounds() == 5 * 3 * 2
    found = forest.predict(xgboost.DMatrix(left["test_x"]), output_margin=True)
    np.testing.assert_allclose(found, margins[-1], atol=1e-4)
    assert np.mean((found > 0) == left["test_y"]) > 0.93
