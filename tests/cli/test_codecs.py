"""`fedpress codecs`, against NumPy."""

import json

import numpy as np
import pytest
from harness import BUILD
from safetensors.numpy import save_file


@pytest.fixture
def layers(site):
    random = np.random.default_rng(1)
    layers = {
        "a": (random.normal(size=(300, 400)) * random.lognormal(size=(300, 1))).astype(np.float32),
        "b\x1b[2J": random.normal(size=(20, 30, 5)).astype(np.float32),
    }
    others = {"bias": np.ones(5, np.float32), "steps": np.ones(5000, np.int64)}
    save_file(layers | others, site.folder / "update.safetensors")
    return layers


def min_max(values, bits, axes):
    low, high = values.min(axes, keepdims=True), values.max(axes, keepdims=True)
    step = (high - low) / (2**bits - 1)
    return np.round((values - low) / step) * step + low


def other_axes(values, axis):
    return tuple(other for other in range(values.ndim) if other != axis % values.ndim)


@pytest.mark.parametrize(
    ("spec", "bits", "reference"),
    [
        ("fp16", 16, lambda x: x.astype(np.float16)),
        ("quant:bits=5", 5, lambda x: min_max(x, 5, None)),
        ("quant:bits=3,axis=0", 3, lambda x: min_max(x, 3, other_axes(x, 0))),
        ("quant:bits=4,axis=1", 4, lambda x: min_max(x, 4, other_axes(x, 1))),
        ("quant:bits=6,axis=-1", 6, lambda x: min_max(x, 6, other_axes(x, -1))),
        ("quant:bits=2,block=100", 2.64, lambda x: min_max(x.reshape(-1, 100), 2, 1)),
        ("topk:rate=0.1", 4.8, lambda x: x * (abs(x) > np.quantile(abs(x), 0.9))),
    ],
)
def test_size_and_error_of_each_layer_agree_with_numpy(site, layers, spec, bits, reference):
    [trial] = json.loads(site.run("codecs", "update.safetensors", "--codec", spec, "--json"))
    assert trial["layers"].keys() == layers.keys()
    assert bits <= trial["bits_per_value"] < bits + 0.5
    for name, layer in layers.items():
        values = layer.astype(np.float64)
        error = np.sum((reference(values).reshape(values.shape) - values) ** 2) / np.sum(values**2)
        assert trial["layers"][name]["error"] == pytest.approx(error, rel=1e-3)


def test_chosen_groups_cost_nothing_without_outliers_and_at_most_a_bit_with_them(site, layers):
    specs = ["--codec", "quant", "--codec", "quant:block=auto"]
    plain, chosen = json.loads(site.run("codecs", "update.safetensors", *specs, "--json"))
    uneven, gaussian = layers
    assert chosen["layers"][gaussian]["bytes"] == plain["layers"][gaussian]["bytes"]
    assert chosen["layers"][uneven]["bits_per_value"] < 9.02
    assert chosen["layers"][uneven]["error"] < plain["layers"][uneven]["error"] / 30


def test_the_table_has_every_codec_and_keeps_names_as_text(site, layers):
    plugin = ["--plugin", BUILD / "libsign_codec.so"]
    names = [codec["name"] for codec in json.loads(site.run("codecs", "--json", *plugin))]
    table = site.run("codecs", "update.safetensors", "--layers", *plugin)
    assert len(names) == 11
    assert all(f"\n{name}" in table for name in names)
    assert '"b\\x1b[2J"' in table


def test_a_codec_that_fails_does_not_hide_the_others(site):
    save_file({"w": np.full(2000, 1e6, np.float32)}, site.folder / "large.safetensors")
    table = site.run("codecs", "large.safetensors", "--codec", "fp16", "--codec", "bf16")
    assert "beyond the range of F16" in table
    assert "\nbf16 " in table


def test_the_setting_that_init_offers_works(site):
    site.run("init", ".", "--model", "model.safetensors")
    job = site.folder / "job.toml"
    lines = job.read_text().splitlines()
    offered = [line[2:] for line in lines if line.startswith("# budget_bits")]
    assert len(offered) == 1
    site.write_job(job="\n".join(["[compression]", *offered]))
    site.serve()
