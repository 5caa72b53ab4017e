"""Modules whose state is not just their own tensors, and exports that are not their whole state."""

import io
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from clients import join
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel

import fedpress
import fedpress.torch

LOCAL_NORM = {"layer": [{"match": "norm.*", "role": "local"}]}


def train(first, module, change, **options):
    """One round, in which `change` is done to the module."""

    def run(client, index):
        for task in client:
            fedpress.torch.load(task, module)
            with torch.no_grad():
                change(module)
            task.submit(module.state_dict(), examples=1)

    return fedpress.simulate(first, run, clients=1, rounds=1, **options)


class Copying(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(2, 2), nn.Linear(2, 2), nn.BatchNorm1d(2).requires_grad_(False))
        self[1].weight = self[0].weight

    def state_dict(self, **options):
        state = super().state_dict(**options)
        state.update({name: tensor.detach().clone() for name, tensor in state.items()})
        return state


def test_a_module_whose_state_dict_has_copies_is_saved_and_loaded(site):
    first, own = Copying(), Copying()
    fedpress.torch.save(first, site.folder / "model.safetensors")
    with join(site.serve_plainly(None)) as client:
        task = client.next_task()
        fedpress.torch.load(task, own)
    torch.testing.assert_close(own.state_dict(), first.state_dict())
    roles = [task.tensors[name].role for name in ("0.weight", "2.weight", "2.running_var")]
    assert roles == ["trainable", "frozen", "buffer"]
    assert task.tensors["1.weight"].same_as == "0.weight"


@pytest.mark.filterwarnings("ignore:.*(NO_SHARD|FSDP)")
@pytest.mark.parametrize("use_orig_params", [False, True])
def test_a_module_under_fsdp_gets_the_jobs_weights(site, tmp_path, use_orig_params):
    def network():
        options = {"device_id": torch.device("cpu"), "use_orig_params": use_orig_params}
        return FullyShardedDataParallel(nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)), **options)

    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        first, own = network(), network()
        fedpress.torch.save(first, site.folder / "model.safetensors")
        with join(site.serve_plainly(None)) as client:
            task = client.next_task()
            fedpress.torch.load(task, own)
        assert {info.role for info in task.tensors.values()} == {"trainable"}
        torch.testing.assert_close(own(torch.ones(4)), first(torch.ones(4)))
    finally:
        torch.distributed.destroy_process_group()


def test_a_module_hears_of_its_new_weights(site):
    own = nn.Linear(2, 2)
    own.register_load_state_dict_post_hook(lambda m, _: setattr(m, "total", m.bias.sum().item()))
    model = {"weight": np.zeros((2, 2), np.float32), "bias": np.ones(2, np.float32)}
    with join(site.serve_plainly(model)) as client:
        fedpress.torch.load(client.next_task(), own)
    assert own.total == 2


def test_copies_that_the_module_does_not_take_back_are_an_error(site):
    class OneWay(nn.Linear):
        def state_dict(self, **options):
            return {"w": self.weight.detach().clone()}

    with (
        join(site.serve_plainly({"w": np.zeros((2, 2), np.float32)})) as client,
        pytest.raises(fedpress.Error, match="has a copy of 'w'"),
    ):
        fedpress.torch.load(client.next_task(), OneWay(2, 2))


class WithNotes(nn.Linear):
    def __init__(self, notes):
        super().__init__(2, 2)
        self.notes = notes

    def _save_to_state_dict(self, state, prefix, keep_vars):
        super()._save_to_state_dict(state, prefix, keep_vars)
        state.update({prefix + name: note for name, note in self.notes.items()})

    def _load_from_state_dict(self, state, prefix, *rest):
        self.notes = {name: state.pop(prefix + name) for name in self.notes}
        super()._load_from_state_dict(state, prefix, *rest)


@pytest.mark.parametrize("from_file", [True, False])
def test_state_that_is_no_tensor_stays_with_the_site(tmp_path, from_file):
    def network(number):
        notes = {"table": {"a": number}, "text": str(number), "count": number, "nothing": None}
        notes |= {"list": [0.5] * number, "stream": io.BytesIO(), "dtype": torch.float16}
        return nn.Sequential(WithNotes(notes | {"array": np.full(2, number)}))

    own = network(2)
    notes = dict(own[0].notes)
    fedpress.torch.save(network(1), tmp_path / "first")
    first = tmp_path / "first" if from_file else network(1).state_dict()
    result = train(first, own, lambda module: module[0].bias.fill_(3))
    own[0].bias.data.zero_()
    fedpress.torch.load(result.weights, own)
    assert own[0].bias.tolist() == pytest.approx([3, 3])
    assert all(own[0].notes[name] is note for name, note in notes.items())
    assert notes["array"].tolist() == [2, 2]


def test_extra_state_that_is_a_tensor_travels(tmp_path):
    class Scaled(nn.Linear):
        scale = 1.0

        def get_extra_state(self):
            return torch.tensor(self.scale)

        def set_extra_state(self, state):
            self.scale = state.item()

    first, own, fresh = Scaled(1, 1), Scaled(1, 1), Scaled(1, 1)
    first.scale = 4.0
    fedpress.torch.save(first, tmp_path / "first")
    result = train(tmp_path / "first", own, lambda m: setattr(m, "scale", 2 * m.scale))
    fedpress.torch.load(result.weights, fresh)
    assert fresh.scale == 8


def with_norm(scale):
    module = nn.ModuleDict({"shared": nn.Linear(2, 2), "norm": nn.BatchNorm1d(2)})
    module.norm.weight.data.fill_(scale)
    return module


@pytest.fixture(scope="module")
def kept_local(tmp_path_factory):
    """The folder and the result of a job that trains "shared" to 3, from a "norm" of 5."""
    folder = tmp_path_factory.mktemp("job")
    options = {"settings": LOCAL_NORM, "folder": folder}
    first = with_norm(5).state_dict()
    return folder, train(first, with_norm(1), lambda m: m.shared.bias.fill_(3), **options)


def test_a_result_leaves_local_tensors_alone_unless_they_are_asked_for(site, kept_local):
    folder, result = kept_local
    export = site.folder / "export"
    site.run("export", folder / "simulation.toml", "-o", export)
    fedpress.save(result.weights, site.folder / "saved")
    unpickled = pickle.loads(pickle.dumps(result.weights))
    for source in (export, fedpress.load(export), result.weights, site.folder / "saved", unpickled):
        own = with_norm(7)
        fedpress.torch.load(source, own)
        assert own.shared.bias.tolist() == pytest.approx([3, 3])
        assert own.norm.weight.tolist() == [7, 7]
        fedpress.torch.load(source, own, include_local=True)
        assert own.norm.weight.tolist() == [5, 5]


def test_local_layers_may_differ_or_be_absent(kept_local):
    for others in ({"norm": nn.BatchNorm1d(9)}, {}):
        own = nn.ModuleDict({"shared": nn.Linear(2, 2), **others})
        fedpress.torch.load(kept_local[1].weights, own)
        assert own.shared.bias.tolist() == pytest.approx([3, 3])


def test_an_export_of_what_was_trained_may_lack_the_local_layers(site, kept_local):
    site.run("export", kept_local[0] / "simulation.toml", "--trainable", "-o", "export")
    own = with_norm(7)
    fedpress.torch.load(site.folder / "export", own)
    assert own.shared.bias.tolist() == pytest.approx([3, 3])
    assert own.norm.weight.tolist() == [7, 7]


@pytest.mark.parametrize("kind", [fedpress.Error, RuntimeError])
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({}, "has no tensor 'bias'"),
        ({"weight": np.ones((2, 2))}, "has no tensor 'bias'"),
        ({"weight": np.ones((2, 2)), "bias": np.ones(2), "x": np.ones(2)}, "no use for .* 'x'"),
        ({"weight": np.ones((2, 2)), "bias": np.ones(3)}, "size mismatch for bias"),
    ],
)
def test_weights_of_another_module_are_refused(kind, weights, message):
    with pytest.raises(kind, match=message):
        fedpress.torch.load(weights, nn.Linear(2, 2))


def test_a_lazy_module_takes_its_shapes_from_the_weights():
    own = nn.LazyLinear(2)
    fedpress.torch.load({"weight": np.ones((2, 3), np.float32), "bias": np.ones(2)}, own)
    assert own.weight.shape == (2, 3)


def tied():
    module = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    module[1].weight = module[0].weight
    return module


def test_one_name_is_enough_for_what_the_module_ties(site):
    first, own = tied(), tied()
    safetensors.torch.save_model(first, site.folder / "model.safetensors")
    with join(site.serve_plainly(None)) as client:
        task = client.next_task()
        assert len(task.tensors) == 1
        fedpress.torch.load(task, own)
        torch.testing.assert_close(own[1].weight, first[1].weight)
        with pytest.raises(fedpress.Error, match="are one in the job, but they differ"):
            task.submit(own.state_dict() | {"1.weight": torch.ones(2, 2)}, examples=1)
        assert task.submit({k: v + 1 for k, v in own.state_dict().items()}, examples=1).accepted
    fedpress.torch.load(site.model_after(1), own)
    torch.testing.assert_close(own[1].weight, first[1].weight + 1)


def test_the_rule_that_an_error_names_is_its_cure():
    first, own = with_norm(1).state_dict(), nn.ModuleDict({"shared": nn.Linear(2, 2)})
    with pytest.raises(fedpress.Error, match=r'role = "local" for each of: match = "norm\.\*"$'):
        train(first, own, id)
    train(first, own, id, settings=LOCAL_NORM)
