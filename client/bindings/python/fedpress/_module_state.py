"""What a PyTorch module holds, and which of a model's names stand for it."""

from __future__ import annotations

import collections
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from fedpress._arrays import is_torch

if TYPE_CHECKING:
    import torch

# Wrappers that show in the names of a module's parameters, but not in its state_dict.
_WRAPPERS = re.compile(r"_(fsdp|checkpoint)_wrapped_module\.")
_OLD_SPELLINGS = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


class ModuleState:
    """A module's `state_dict`, which may have copies of its tensors, as under FSDP."""

    def __init__(self, module: torch.nn.Module) -> None:
        if type(module).__module__.startswith("opacus.grad_sample."):
            module = module._module
        self.module = module
        self.entries: dict[str, Any] = module.state_dict(keep_vars=True)
        self.tensors = {name: value for name, value in self.entries.items() if is_torch(value)}
        # By the class, since PEFT's wrapper passes for the model in it.
        self.is_from_transformers = hasattr(type(module), "base_model_prefix")
        self.has_adapter = hasattr(module, "peft_config")

        parameters = dict(module.named_parameters(remove_duplicate=False))
        own = parameters | dict(module.named_buffers(remove_duplicate=False))
        by_id = {id(tensor): tensor for tensor in own.values()}
        by_name = {_WRAPPERS.sub("", name): tensor for name, tensor in own.items()}
        self._originals = {
            name: by_id.get(id(tensor), by_name.get(name)) for name, tensor in self.tensors.items()
        }
        self._parameter_ids = set(map(id, parameters.values()))
        seen = set(map(id, self._originals.values()))
        self._hides_parameters = any(
            parameter.requires_grad and id(parameter) not in seen
            for parameter in parameters.values()
        )

        # For each tensor, the first of the names that are tied to it.
        self.first_names: dict[str, str] = {}
        firsts: dict[object, str] = {}
        for name, tensor in self.tensors.items():
            original = self._originals[name]
            memory = memory_of(tensor if original is None else original)
            self.first_names[name] = firsts.setdefault(memory, name)

    def role(self, name: str) -> str:
        """How the module itself treats that tensor: "trainable", "buffer" or "frozen"."""
        tensor, original = self.tensors[name], self._originals[name]
        if original is not None and id(original) in self._parameter_ids:
            return "trainable" if original.requires_grad else "frozen"
        if original is None and self._hides_parameters and not name.endswith("_extra_state"):
            return "trainable"  # FSDP joins parameters into one, and cuts them out for the dict.
        is_mask = is_wide_float(tensor) and not tensor.isfinite().all()
        return "frozen" if is_mask else "buffer"

    def is_parameter(self, name: str) -> bool:
        return id(self._originals[name]) in self._parameter_ids

    def is_copy(self, name: str) -> bool:
        """Whether the module would not notice a write to that tensor."""
        own = [*self.module.parameters(), *self.module.buffers()]
        storages = {tensor.untyped_storage().data_ptr() for tensor in own}
        return self.tensors[name].untyped_storage().data_ptr() not in storages

    def is_optional(self, name: str) -> bool:
        """Whether published checkpoints lack that tensor as a matter of course."""
        if self.is_parameter(name):
            return False
        patterns = getattr(self.module, "_keys_to_ignore_on_load_missing", None) or ()
        return name.endswith("num_batches_tracked") or any(re.search(p, name) for p in patterns)

    def is_obsolete(self, name: str) -> bool:
        """Whether the module knows a model's tensor as one that it has no use for."""
        patterns = getattr(self.module, "_keys_to_ignore_on_load_unexpected", None) or ()
        return any(re.search(pattern, name) for pattern in patterns)

    def sources(self, names: Collection[str]) -> dict[str, str]:
        """For each tensor that a model with these names has, its name there."""
        found = {name: name for name in self.tensors if name in names}
        spare = self._by_spelling([name for name in names if name not in self.entries])
        for spelling, name in self._by_spelling(self.tensors.keys() - found.keys()).items():
            if spelling in spare:
                found[name] = spare[spelling]
        # Files often have only one of the names that are tied.
        ties = {self.first_names[name]: source for name, source in sorted(found.items())}
        return {
            name: found.get(name, ties[first])
            for name, first in self.first_names.items()
            if first in ties
        }

    def _by_spelling(self, names: Collection[str]) -> dict[str, str]:
        """Leaves out those that could be confused."""
        spellings = [self._plain_spelling(name) for name in names]
        counts = collections.Counter(spellings)
        return {key: name for key, name in zip(spellings, names, strict=True) if counts[key] == 1}

    def _plain_spelling(self, name: str) -> str:
        """Without what transformers and PEFT add to a name when they load a file."""
        if self.is_from_transformers:
            name = name.removeprefix(f"{self.module.base_model_prefix}.")
            for old, new in _OLD_SPELLINGS.items():
                name = name.replace(old, new)
        if self.has_adapter and len(self.module.peft_config) == 1:
            [adapter] = self.module.peft_config
            added = (adapter, "modules_to_save")
            name = ".".join(part for part in name.split(".") if part not in added)
        return name


def is_wide_float(tensor: torch.Tensor) -> bool:
    """Whether it has one of the dtypes that a job can average."""
    return bool(tensor.is_floating_point() and tensor.element_size() > 1)


def memory_of(tensor: torch.Tensor) -> object:
    """What is equal for tied tensors."""
    try:
        if tensor.numel() and tensor.data_ptr():
            return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
    except (RuntimeError, ValueError):  # It is lazy, sparse or distributed.
        return id(tensor)
    return object()
