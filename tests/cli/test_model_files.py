"""Model files, against the safetensors library and the formats that people bring instead."""

import json
import pickle
import resource
import subprocess
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors
from harness import BUILD, without_sanitizers
from safetensors.numpy import save_file

DTYPES = [
    *[np.float64, np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, np.bool_],
    *[np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64],
    np.complex64,
]


def every_dtype():
    values = np.random.default_rng(1).uniform(0, 100, 15)
    tensors = {}
    for dtype in DTYPES:
        name = np.dtype(dtype).name
        tensors[f"层.{name}"] = values.reshape(3, 5).astype(dtype)
        tensors[f'scalar "{name}"'] = np.array(values[0]).astype(dtype)
        tensors[f"empty/{name}"] = np.zeros((2, 0), dtype)
    return tensors


def contents(path):
    return dict(safetensors.deserialize(path.read_bytes()))


def through_fedpress(site, model):
    site.write_job(model, server="insecure = true")
    site.serve()
    site.run("export", "job.toml", "-o", "out.safetensors")
    return site.folder / "out.safetensors"


def test_every_dtype_and_the_metadata_come_back_unchanged(site):
    metadata = {"format": "pt", "größe": 'a "b"\n'}
    save_file(every_dtype(), site.folder / "all.safetensors", metadata)
    exported = through_fedpress(site, "all.safetensors")
    assert contents(exported) == contents(site.folder / "all.safetensors")
    with safetensors.safe_open(exported, "numpy") as opened:
        assert opened.metadata() == metadata


@pytest.mark.parametrize("model", ["model.safetensors.index.json", ["0.st", "1.st"]])
def test_shards_become_one_model(site, model):
    tensors = every_dtype()
    shard_of = {name: f"{number % 2}.st" for number, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        part = {name: tensor for name, tensor in tensors.items() if shard_of[name] == shard}
        save_file(part, site.folder / shard)
    (site.folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    save_file(tensors, site.folder / "whole.st")
    assert contents(through_fedpress(site, model)) == contents(site.folder / "whole.st")
    assert "the job needs" in site.run("export", "job.toml", "-o", "1.st", code=1)


def torch_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps({}))


def numpy_zip(path):
    with path.open("wb") as file:
        np.savez(file, w=np.ones(3))


def lfs_pointer(path):
    path.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n")


@pytest.mark.parametrize(
    ("name", "write", "advice"),
    [
        ("m.pt", torch_zip, "torch.load"),
        ("m.ckpt", lambda path: path.write_bytes(pickle.dumps({"a": 1})), "PyTorch checkpoint"),
        ("m.npz", numpy_zip, "numpy.load"),
        ("renamed.safetensors", numpy_zip, "NumPy .npz"),
        ("m.safetensors", lfs_pointer, "git lfs pull"),
        ("m.pt", lfs_pointer, "git lfs pull"),
        ("m.safetensors", lambda path: path.touch(), "empty"),
    ],
)
def test_other_formats_are_named_with_a_way_to_convert_them(site, name, write, advice):
    write(site.folder / name)
    assert advice in site.run("init", "job", "--model", name, code=1)
    site.write_job(name, server="insecure = true")
    message = site.run("serve", "job.toml", code=1)
    assert "job.toml:6: job.model" in message
    assert advice in message


@without_sanitizers
@pytest.mark.parametrize(
    ("name", "start", "filler", "cause"),
    [
        ("m", b'{"w":{"shape":[', b"{},", "whole numbers"),
        ("m", b'{"w":{"shape":[', b"1,", "32 axes"),
        ("m", b'{"w":{"data_offsets":[', b"1,", "[begin, end]"),
        ("m", b'{"__metadata__":{"a":[', b"1,", "strings"),
        ("m", b"{", b"\n", "blank lines"),
        ("m.json", b'{"metadata":', b"[", "nested"),
        ("m.json", b'{"weight_map":{"w":[', b"{},", "weight_map"),
    ],
)
def test_a_huge_malformed_header_is_refused_in_little_memory(site, name, start, filler, cause):
    text = start + filler * (30_000_000 // len(filler))
    file = site.folder / name
    file.write_bytes(text if name.endswith(".json") else len(text).to_bytes(8, "little") + text)
    done = subprocess.run(
        [BUILD / "fedpress", "init", site.folder / "job", "--model", file],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (150 << 20, 150 << 20)),
        capture_output=True,
        text=True,
        timeout=60,
    )
    file.unlink()
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
