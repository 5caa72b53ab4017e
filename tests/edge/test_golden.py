"""Every target's codecs give the bits that the stored samples and the main build have."""

import ml_dtypes
import numpy as np
import pytest
from devices import CROSS, EDGE, NODE, WINE, each
from harness import ROOT, call
from safetensors.numpy import load_file

import fedpress

pytestmark = [pytest.mark.edge, each("linux-x86_64", "web", *CROSS)]

SPECS = [
    *["none", "zstd", "fp16", "bf16", "bf16:round=truncate", "threshold", "topk:rate=0.01"],
    *["quant", "quant:zero=exact", "quant:block=auto", "quant:block=64", "quant:bits=4,axis=0"],
    *["quant:bits=3,axis=1", "entropy:bits=0.3", "entropy:bits=4", "diff_sparse_quant:rate=0.4"],
    *["lowrank:bits=0.1", "lowrank:bits=2"],
]
DTYPES = {"F32": np.float32, "F64": np.float64, "BF16": ml_dtypes.bfloat16, "F16": np.float16}
VECTORS = {"musl-arm64": "NEON", "musl-armv7": "NEON", "web": "WASM"}


def run_golden(name, folder, arguments):
    program = EDGE / name / "golden"
    runner = CROSS[name][1] if name in CROSS else []
    if name == "web":
        program, runner = program.with_suffix(".js"), [NODE]
    if name.startswith("windows"):
        program = program.with_suffix(".exe")
    return call(*runner, program, *arguments, cwd=folder, env=WINE).strip()


def tensors():
    """Three chunks each, the last one ragged."""
    random = np.random.default_rng(0)
    values = random.laplace(size=(301, 499))
    for dtype_name, dtype in DTYPES.items():
        yield dtype_name, (values / 50).astype(dtype)
    yield "F32", (values[:, :9] @ values[:9] + values / 4).astype(np.float32)  # Of low rank.
    awkward = (values * 10.0 ** random.integers(-45, 3, (301, 1))).astype(np.float32)
    awkward[::7, ::3] = [0.0, -0.0] * 83 + [0.0]
    yield "F32", awkward
    yield "F32", (values * 1e-41).astype(np.float32)  # All subnormal.


def test_the_stored_samples_decode_to_their_stored_values_on_vector_kernels(name, tmp_path):
    files = sorted(ROOT.glob("tests/samples/format-*/*.encoded"))
    assert len(files) >= 9
    arguments = [word for n, file in enumerate(files) for word in ("decode", file, n)]
    kernels = run_golden(name, tmp_path, arguments)
    assert kernels.startswith(VECTORS.get(name, ("AVX2", "SSE4")))
    for n, file in enumerate(files):
        expected = load_file(file.with_suffix(".decoded"))["w"]
        assert (tmp_path / str(n)).read_bytes() == expected.tobytes(), file


def test_each_codec_encodes_and_decodes_to_the_main_builds_bits(name, tmp_path):
    arguments, expected = [], {}
    for number, (dtype, values) in enumerate(tensors()):
        (tmp_path / str(number)).write_bytes(values.tobytes())
        for spec in SPECS:
            stem = f"{number}-{spec.replace(':', '-')}"
            blob = fedpress.encode(values, spec, seed=7)
            (tmp_path / stem).write_bytes(blob)
            arguments += ["decode", stem, f"{stem}.decoded"]
            expected[f"{stem}.decoded"] = fedpress.decode(blob).tobytes()
            if (
                spec == "zstd"
            ):  # Its bytes depend on the library's version, so it goes there and back.
                arguments += [
                    spec,
                    dtype,
                    len(values),
                    number,
                    "own",
                    "decode",
                    "own",
                    f"{stem}.back",
                ]
                expected[f"{stem}.back"] = values.tobytes()
            else:
                arguments += [spec, dtype, len(values), number, f"{stem}.encoded"]
                expected[f"{stem}.encoded"] = blob
    run_golden(name, tmp_path, arguments)
    assert [file for file, bits in expected.items() if (tmp_path / file).read_bytes() != bits] == []
