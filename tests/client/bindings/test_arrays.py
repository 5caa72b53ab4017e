"""What users have, through the codecs, files and a real round."""

import json
import struct

import ml_dtypes
import numpy as np
import pytest
from clients import join
from safetensors import deserialize
from safetensors.numpy import load_file

import fedpress

VALUES = np.arange(24.0).reshape(4, 6) / 8
BF16 = ml_dtypes.bfloat16
F4 = ml_dtypes.float4_e2m1fn
FORMS = {
    "float64": VALUES,
    "float16": VALUES.astype(np.float16),
    "bfloat16": VALUES.astype(BF16),
    "longdouble": VALUES.astype(np.longdouble),
    "big-endian": VALUES.astype(">f4"),
    "fortran": np.asfortranarray(VALUES, np.float32),
    "strided": np.repeat(VALUES, 2, axis=1)[:, ::2],
    "reversed": VALUES[::-1].copy()[::-1],
    "read-only": np.frombuffer(VALUES.tobytes()).reshape(4, 6),
    "unaligned": np.frombuffer(b" " + VALUES.tobytes(), offset=1).reshape(4, 6),
    "list": VALUES.tolist(),
}


def test_every_form_of_an_array_is_the_same_update(site):
    model = {form: np.zeros((4, 6), np.float32) for form in FORMS}
    with join(site.serve_plainly(model)) as client:
        task = client.next_task()
        assert task.weights.keys() == FORMS.keys()
        assert task.submit(FORMS, examples=1).accepted
    for form, result in site.model_after(1).items():
        assert result.dtype == np.float32
        assert np.array_equal(result, VALUES), form


@pytest.mark.parametrize("form", FORMS)
def test_every_form_encodes_and_saves_as_its_values(form, tmp_path):
    assert np.array_equal(fedpress.decode(fedpress.encode(FORMS[form], "zstd")), VALUES)
    fedpress.save({"w": FORMS[form]}, tmp_path / "w")
    assert np.array_equal(load_file(tmp_path / "w")["w"], VALUES)


@pytest.mark.parametrize(
    "array",
    [
        np.array(2**53 + 1),
        np.zeros((0, 3), BF16),
        np.array([True, False]),
        np.array([1.5, -2], ml_dtypes.float8_e4m3fn),
        np.array([1.5, -2], ml_dtypes.float8_e4m3fnuz),
        np.array([1.5, -2], ml_dtypes.float8_e5m2fnuz),
        np.array([[1.5, -2, 6], [0, 0.5, -4]], F4),
        np.zeros((0, 3), F4),
        np.arange(64, dtype=np.uint8).view(ml_dtypes.float6_e2m3fn),
        np.arange(64, dtype=np.uint8).view(ml_dtypes.float6_e3m2fn),
        np.array([1 + 2j], np.complex64),
    ],
)
def test_dtype_and_shape_survive(array, tmp_path):
    fedpress.save({"w": array}, tmp_path / "w")
    for copy in [
        fedpress.decode(fedpress.encode(array, "none")),
        fedpress.load(tmp_path / "w")["w"],
    ]:
        assert (copy.dtype, copy.shape, copy.tobytes()) == (
            array.dtype,
            array.shape,
            array.tobytes(),
        )


@pytest.mark.parametrize(
    ("dtype", "data", "values"),
    [
        ("F8_E4M3FNUZ", b"\x40\x7f", [1, 240]),
        ("F8_E5M2FNUZ", b"\x40\xff", [1, -57344]),
        ("F4", b"\x21\xf7", [0.5, 1, 6, -6]),
        ("F6_E2M3", 0b111111_000001_011111_001000.to_bytes(3, "little"), [1, 7.5, 0.125, -7.5]),
    ],
)
def test_small_floats_have_the_bits_of_their_formats(dtype, data, values, tmp_path):
    tensor = {"dtype": dtype, "shape": [len(values)], "data_offsets": [0, len(data)]}
    header = json.dumps({"w": tensor}).encode()
    (tmp_path / "in").write_bytes(struct.pack("<Q", len(header)) + header + data)
    loaded = fedpress.load(tmp_path / "in")
    assert loaded["w"].astype(float).tolist() == values
    fedpress.save(loaded, tmp_path / "out")
    assert deserialize((tmp_path / "out").read_bytes()) == [
        ("w", {"dtype": dtype, "shape": [len(values)], "data": data})
    ]


def test_a_packed_base_reaches_a_client_as_its_values(site):
    base = np.random.default_rng(0).integers(16, size=(1500, 2002), dtype=np.uint8).view(F4)
    fedpress.save({"base": base, "w": np.zeros(1)}, site.folder / "model.safetensors")
    own = {"base": np.zeros_like(base), "w": np.zeros(1)}
    with join(site.serve_plainly(None), expect=own) as client:
        task = client.next_task()
        assert task.tensors["base"].nbytes == base.size // 2
        task.fetch_into(own)
        for fetched in (own["base"], task.weights["base"]):
            assert (fetched.dtype, fetched.shape) == (F4, base.shape)
            assert fetched.tobytes() == base.tobytes()
        assert task.submit(task.weights, examples=1).accepted


def test_a_lossy_codec_shrinks_within_its_step():
    values = np.random.default_rng(0).uniform(-1, 1, 100_000).astype(np.float32)
    blob = fedpress.encode(values, "quant:bits=4")
    assert len(blob) < values.nbytes / 7.8
    assert np.abs(fedpress.decode(bytearray(blob)) - values).max() < 1.001 / 15


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fedpress.encode(VALUES, "qant"), 'did you mean "quant"'),
        (lambda: fedpress.encode([np.nan], "quant"), "(?i)nan"),
        (lambda: fedpress.encode(["a"], "none"), "expected an array of numbers"),
        (lambda: fedpress.encode(np.zeros(3, F4), "none"), "do not fill whole bytes"),
        (lambda: fedpress.encode([1j], "none"), "that safetensors has, got complex128"),
        (lambda: fedpress.save({"w": VALUES, "b": None}, "unused"), "'b': expected an array"),
        (lambda: fedpress.encode([[1], [2, 3]], "none"), "cannot be read as an array"),
        (lambda: fedpress.decode(fedpress.encode(VALUES, "none")[:-9]), "."),
        (lambda: fedpress.load("absent.safetensors"), "absent.safetensors"),
        (lambda: fedpress.save([VALUES], "unused"), "dict of arrays by name, got list"),
    ],
)
def test_bad_input_is_an_error_that_names_the_cause(call, message):
    with pytest.raises(fedpress.Error, match=message):
        call()


def test_a_bf16_model_can_be_trained_in_f32_without_losing_small_steps(site):
    with join(site.serve_plainly({"w": np.ones(3, BF16)}, "rounds = 9")) as client:
        for task in client:
            if task.round == 1:
                assert task.weights["w"].dtype == BF16
            assert task.fetch(np.float32)["w"].dtype == np.float32
            task.submit({"w": task.weights["w"] + 1 / 1024}, examples=1)
    assert site.model_after(9)["w"].tolist() == [1 + 1 / 128] * 3


def test_fetching_into_the_apps_own_arrays(site):
    model = {name: VALUES.astype(np.float32) for name in "abc"}
    own = {"a": np.zeros((4, 6)), "b": np.zeros((6, 4), BF16).T, "c": np.zeros((4, 6), ">f4")}
    with join(site.serve_plainly(model)) as client:
        task = client.next_task()
        task.fetch_into(own)
        assert all(np.array_equal(array, VALUES) for array in own.values())
        with pytest.raises(fedpress.Error, match="'a': expected a writable"):
            task.fetch_into(own | {"a": FORMS["read-only"]})


def test_counters_counts_and_metrics_of_any_numeric_type(site):
    with join(site.serve_plainly({"w": np.ones(2, np.float32), "n": np.array(3)})) as client:
        task = client.next_task()
        weights = task.weights
        for arguments, message in [
            ({"weights": weights | {"n": 3.5}}, "'n': expected int64, got float64"),
            ({"weights": weights | {"w": np.ones(3)}}, r"expected F32\[2\], got F64\[3\]"),
            ({"weights": weights | {"w": np.array([1, np.inf])}}, '"w"'),
            ({"weights": {"n": 3}}, '"w" is missing'),
            ({"examples": 2.5}, "examples: expected a whole number"),
            ({"examples": "7"}, "examples: expected one number"),
            ({"examples": -1}, "example count"),
            ({"metrics": {"loss": np.ones(2)}}, "'loss': expected one number"),
        ]:
            with pytest.raises(fedpress.Error, match=message) as refusal:
                task.submit(**({"weights": weights, "examples": 1} | arguments))
            assert refusal.value.code == "invalid_argument"
        metrics = {"a": np.float16(0.5), "b": np.array([2]), "c": True}
        task.submit({"w": [2, 3], "n": np.float32(5)}, examples=np.int32(7), metrics=metrics)
    model = site.model_after(1)
    assert (model["w"].tolist(), model["n"].tolist()) == ([2, 3], 5)
    [entry] = site.status()["history"]
    assert (entry["examples"], entry["metrics"]) == (7, {"a": 0.5, "b": 2, "c": 1})
