"""What the default codecs do to a model, and the warnings about codecs and dtypes."""

import logging

import ml_dtypes
import numpy as np
import pytest
from clients import deliver, join
from harness import both_doors
from safetensors.numpy import save_file

import fedpress

PLAIN = "[compression]\ndownload = ['quant', 'none']\nupload = ['quant', 'none']"


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def with_outlier(size=300):
    values = gaussian(200, 500)
    values[3, 4] = size
    return values


def warnings_of(server):
    return [line for line in server.log().splitlines() if " warning " in line and "TLS" not in line]


@both_doors
def test_the_default_download_spares_ordinary_values_and_plain_quant_keeps_its_bits(site):
    model = {"w": with_outlier(), "plain": with_outlier(), "even": gaussian(200, 500)}
    server = site.serve_plainly(model, "[[layer]]\nmatch = 'plain'\ndownload = 'quant'")
    task = join(server).next_task()
    assert np.mean((task.weights["w"] - model["w"]) ** 2) < 2e-4
    for name in ["plain", "even"]:
        assert (task.weights[name] == fedpress.decode(fedpress.encode(model[name], "quant"))).all()
    assert {info.download_codec for info in task.tensors.values()} == {"quant"}
    assert task.download_bytes < 300_000 + 100_000 / 8


@pytest.mark.parametrize(
    ("job", "dtype"),
    [
        ("", np.float32),
        ("", np.float64),
        ("", ml_dtypes.bfloat16),
        ("[aggregation]\nstrategy = 'fedadam'\nmax_norm = 1", np.float32),
        ("[aggregation]\nstrategy = 'fedavgm'", np.float16),
        ("[compression]\npatch = 'entropy:bits=0.5'", np.float32),
        ("[compression]\nupload = 'quant:bits=4,block=auto,zero=exact'", np.float32),
    ],
)
@both_doors
def test_values_that_no_client_changes_stay_as_they_were(site, job, dtype):
    first = gaussian(300, 300).astype(dtype)
    server = site.serve_plainly({"w": first}, f"clients_per_round = 2\n{job}")
    clients = [join(server, name) for name in "ab"]
    for number in range(6):
        step = np.zeros(first.shape, dtype)
        step[:20] = 0.1 * gaussian(20, 300, seed=number)
        assert deliver(clients[number % 2], step).accepted
    last = site.model_after(3)["w"]
    assert (last[:20] != first[:20]).mean() > 0.5
    assert (last[20:] == first[20:]).all()


@both_doors
def test_an_explicit_quant_upload_keeps_its_bits_beside_the_default(site):
    zeros = np.zeros(2000, np.float32)
    server = site.serve_plainly(
        {"a": zeros, "b": zeros}, "[[layer]]\nmatch = 'b'\nupload = 'quant'"
    )
    step = np.concatenate([gaussian(1000), zeros[:1000]])
    task = join(server).next_task()
    assert task.submit({name: task.weights[name] + step for name in "ab"}, examples=1).accepted
    last = site.model_after(1)
    assert not last["a"][1000:].any()
    assert last["b"][1000:].all()
    assert (last["b"] == fedpress.decode(fedpress.encode(step, "quant"))).all()


@both_doors
def test_a_client_that_holds_the_manifest_follows_a_change_to_the_default(site):
    server = site.serve_plainly({"w": np.zeros(2000, np.float32)}, PLAIN)
    with join(server, state_dir=site.folder / "device") as client:
        client.next_task().give_back()
        server.kill()
        server.wait()
        site.edit_job(PLAIN, "")
        site.serve()
        assert deliver(
            client, np.concatenate([gaussian(1000), np.zeros(1000, np.float32)])
        ).accepted
    assert not site.model_after(1)["w"][1000:].any()


@pytest.mark.parametrize(
    ("job", "harmed"),
    [
        (PLAIN, with_outlier()),
        (PLAIN, with_outlier(1e7)),  # It is nearly all of the norm.
        (PLAIN, with_outlier().astype(ml_dtypes.bfloat16)),
        ("[compression]\ndownload = 'fp16'", 1e-8 * gaussian(2000)),
        ("[[layer]]\nmatch = 'harmed'\nrole = 'frozen'\ndownload = 'quant'", with_outlier()),
    ],
)
def test_a_harmful_download_codec_gets_one_warning_with_the_cure(site, job, harmed):
    server = site.serve_plainly({"w": gaussian(5000), "harmed": harmed}, job)
    client = join(server)
    for _ in range(3):
        deliver(client, np.float32(0.1))
    [warning] = warnings_of(server)
    assert '"harmed"' in warning
    assert '"w"' not in warning
    assert "quant:block=auto" in warning


def test_the_default_gets_a_warning_only_where_it_too_does_harm(site):
    spiky = gaussian(100_000)
    spiky[::50] = 1e4
    server = site.serve_plainly({"w": with_outlier(), "spiky": spiky})
    deliver(join(server))
    [warning] = warnings_of(server)
    assert '"spiky"' in warning
    assert '"w"' not in warning
    assert 'download = "none"' in warning


def test_warnings_about_many_tensors_take_few_lines(site):
    model = {f"tiny.{i}": 1e-8 * gaussian(1024) for i in range(300)}
    model |= {f"huge.{i}": 1e8 * gaussian(1024) for i in range(300)}
    server = site.serve_plainly(model | {"w": gaussian(4)}, "[compression]\ndownload = 'fp16'")
    client = join(server)
    for _ in range(2):
        deliver(client)
    harm, failure = warnings_of(server)
    assert "harms 300 tensors" in harm
    assert "travels uncompressed" in failure
    assert "292 more tensors" in failure
    assert len(harm + failure) < 1200


def test_simulate_warns_of_every_tensor_that_its_dtype_freezes(caplog):
    def run_client(client, index):
        for task in client:
            task.submit(task.weights, examples=1)

    names = [f"spectral.{i}" for i in range(150)]
    model = {name: np.zeros(2, np.complex64) for name in [*names, "constant"]}
    model |= {"eight": np.zeros(2, ml_dtypes.float8_e4m3fn), "w": gaussian(2)}
    settings = {
        "layer": [{"match": "constant", "role": "frozen"}, {"match": "e*", "download": "zstd"}]
    }
    with caplog.at_level(logging.WARNING):
        fedpress.simulate(model, run_client, clients=1, rounds=1, settings=settings)
    assert all(f'"{name}"' in caplog.text for name in [*names, "eight"])
    assert '"constant"' not in caplog.text


def test_a_model_of_complex_tensors_alone_is_refused_with_the_reason(site):
    save_file({"spectral": np.zeros(2, np.complex64)}, site.folder / "model.safetensors")
    site.write_job(server="insecure = true")
    assert "cannot average C64" in site.run("serve", "job.toml", code=1)
