import copy
import re
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from clients import join
from harness import PYTHON_ENVIRONMENT, ROOT, call
from torch import nn

import fedpress
import fedpress.torch


class Network(nn.Module):
    """Has a BatchNorm counter, bf16, tied weights, a frozen layer and state that is no tensor."""

    def __init__(self):
        super().__init__()
        self.base = nn.Linear(64, 64).requires_grad_(False)
        self.convolution = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm1d(64)
        self.embedding = nn.Embedding(5, 8, dtype=torch.bfloat16)
        self.head = nn.Linear(8, 5, bias=False, dtype=torch.bfloat16)
        self.head.weight = self.embedding.weight
        self.register_buffer("scales", torch.logspace(-3, 3, 2048))
        self.register_buffer("mask", torch.full((3,), -torch.inf))

    def get_extra_state(self):
        return {"version": 2}

    def set_extra_state(self, state):
        assert state == {"version": 2}


def tensors(module):
    return {k: v for k, v in module.state_dict().items() if isinstance(v, torch.Tensor)}


def test_a_module_goes_through_a_round_as_it_is(site):
    first, own = Network(), Network()
    fedpress.torch.save(first, site.folder / "model.safetensors")
    with join(site.serve_plainly(None)) as client:
        task = client.next_task()
        assert task.tensors["head.weight"].same_as == "embedding.weight"
        assert task.tensors["base.weight"].role == "frozen"
        fedpress.torch.load(task, own)
        torch.testing.assert_close(tensors(own), tensors(first), rtol=0, atol=0)
        own.norm(torch.randn(9, 64))
        with torch.no_grad():
            own.head.weight *= 2
            own.convolution.weight *= 2
        loss = own.norm.weight.sum()
        task.submit(
            own.state_dict(keep_vars=True), examples=torch.tensor(9), metrics={"loss": loss}
        )
    assert "base.weight" not in site.model_after(1, "--trainable")
    site.model_after(1)
    exported = safetensors.torch.load_file(site.folder / "export.safetensors")
    torch.testing.assert_close(exported, tensors(own), rtol=0, atol=0)
    assert exported["norm.num_batches_tracked"] == 1
    fedpress.torch.load(site.folder / "export.safetensors", first)
    torch.testing.assert_close(tensors(first), tensors(own), rtol=0, atol=0)


def test_a_rule_cannot_quietly_miss_a_tied_name(site):
    fedpress.torch.save(Network(), site.folder / "model.safetensors")
    site.write_job(job="[[layer]]\nmatch = 'head.*'\nrole = 'local'", server="insecure = true")
    assert 'ties it to "embedding.weight"' in site.run("serve", "job.toml", code=1)


def test_a_local_layer_stays_each_sites_own(site):
    own = Network()
    fedpress.torch.save(Network(), site.folder / "model.safetensors")
    own.norm.weight.data.fill_(7)
    with join(site.serve_plainly(None, "[[layer]]\nmatch = 'norm.*'\nrole = 'local'")) as client:
        task = client.next_task()
        fedpress.torch.load(task, own)
        task.submit(own.state_dict(), examples=1)
    assert own.norm.weight.tolist() == [7] * 64
    assert site.model_after(1)["norm.weight"].tolist() == [1] * 64


def test_training_what_the_job_has_frozen_is_warned_of(site):
    fedpress.torch.save(Network(), site.folder / "model.safetensors")
    with join(site.serve_plainly(None)) as client, pytest.warns(match="frozen 'base.bias'"):
        fedpress.torch.load(client.next_task(), Network().requires_grad_())


@pytest.mark.parametrize(
    "dtype",
    [
        *[torch.bfloat16, torch.float16, torch.bool],
        *[torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz],
    ],
)
def test_tensors_of_any_dtype_and_stride_are_saved_as_pytorch_reads_them(dtype, tmp_path):
    state = {
        "strided": torch.arange(6.0).reshape(2, 3).to(dtype).T,
        "scalar": torch.ones((), dtype=dtype),
    }
    fedpress.save(state, tmp_path / "model")
    for name, tensor in safetensors.torch.load_file(tmp_path / "model").items():
        assert tensor.dtype == dtype
        assert torch.equal(tensor.float(), state[name].float())


def test_packed_f4_goes_through_files_and_tasks_as_pytorch_writes_it(site):
    def network(packed):
        module = nn.Linear(2, 2)
        pairs = torch.tensor(packed, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
        module.register_buffer("base", pairs)
        return module

    first, from_file, from_task = network([[0x21, 0xF7]]), network([[0, 0]]), network([[0, 0]])
    safetensors.torch.save_file(first.state_dict(), site.folder / "theirs")
    assert fedpress.load(site.folder / "theirs")["base"].tolist() == [[0.5, 1, 6, -6]]
    fedpress.torch.load(site.folder / "theirs", from_file)
    fedpress.torch.save(first, site.folder / "model.safetensors")
    with join(site.serve_plainly(None)) as client:
        fedpress.torch.load(client.next_task(), from_task)
    saved = safetensors.torch.load_file(site.folder / "model.safetensors")["base"]
    for base in (saved, from_file.base, from_task.base):
        assert base.view(torch.uint8).tolist() == [[0x21, 0xF7]]


def test_a_tensor_without_plain_values_is_named():
    with pytest.raises(fedpress.Error, match="'w' cannot be read"):
        fedpress.save({"w": torch.ones(2, device="meta")}, "unused")


def example(name, *arguments, cwd):
    script = ROOT / "examples/pytorch" / name
    return call(sys.executable, script, *arguments, env=PYTHON_ENVIRONMENT, cwd=cwd)


def test_the_fashion_mnist_example_is_short_and_learns(tmp_path):
    assert len((ROOT / "examples/pytorch/fashion_mnist.py").read_text().splitlines()) < 60
    printed = example("fashion_mnist.py", 2, cwd=tmp_path)
    assert float(re.search(r"accuracy: (.*)%", printed)[1]) > 75


def test_the_lora_example_moves_the_base_once_and_lowers_the_loss(site):
    printed = example(
        "lora.py", "job", ROOT / "LICENSE", ROOT / "docs/reference/codecs.md", cwd=site.folder
    )
    rounds = np.array(re.findall(r"loss (.*), (.*) MB down, (.*) MB up", printed), float)
    loss, down, up = rounds.T
    assert loss[-1] < loss[0]
    assert down[0] > 2 * 300
    assert max(*down[1:], *up) < 0.5
    site.run("export", "job/simulation.toml", "--trainable", "-o", "adapter")
    assert all("lora_" in name for name in fedpress.load(site.folder / "adapter"))


def test_a_published_model_loads_into_a_module_whose_local_layer_stays(site):
    first, own = Network(), Network()
    fedpress.torch.save(first, site.folder / "model.safetensors")
    server = site.serve_plainly(None, "[[layer]]\nmatch = 'convolution.*'\nrole = 'local'")
    first.convolution = copy.deepcopy(own.convolution)
    fedpress.torch.load(join(server).find_model(), own)
    torch.testing.assert_close(tensors(own), tensors(first), rtol=0, atol=0)
