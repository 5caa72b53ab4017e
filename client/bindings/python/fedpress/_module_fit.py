"""Fits a module to a job whose first model was not saved from it, such as a hub's own file."""

import fnmatch
import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fedpress import _arrays
from fedpress._errors import Error
from fedpress._module_state import ModuleState
from fedpress._offered_model import TensorInfo
from fedpress._storage import CONTROL_PREFIX


class JobFit:
    """Translates between a module's names and a job's. Raises `Error` if they cannot be matched.

    Attributes:
        sources: for each of the module's tensors that the job has, its name there.
        left_over: what the job wants back, and the module lacks. It is returned unchanged.
        targets: where to fetch each of the job's tensors to.
    """

    def __init__(self, state: ModuleState, job: Mapping[str, TensorInfo]) -> None:
        self._job = job
        self.sources = state.sources(job)
        self._kept = state.entries.keys() - self.sources.keys()  # With the site.
        lacking = [
            name
            for name in state.tensors.keys() & self._kept
            if not state.is_optional(name)
            and not (state.has_adapter and state.role(name) == "frozen")
        ]
        if lacking:
            raise Error(
                f"the job has no tensor {some(lacking)}, which the module has. Make the first "
                "model with fedpress.torch.save(module, path); or, if it is another name for one "
                "of the job's tensors, add a [[layer]] rule with same_as"
            )

        used = {job[source].same_as or source for source in self.sources.values()}
        lacked = [
            name
            for name, info in job.items()
            if info.role not in ("frozen", "local") and not info.same_as and name not in used
        ]
        extras = {
            name
            for name in lacked
            if job[name].role in ("sum", "payload") or name.startswith(CONTROL_PREFIX)
        }
        unused = [name for name in lacked if name not in extras]
        # An array that a module lists as free-form state is in a job made from its state_dict.
        self._absent = [name for name in unused if name not in state.entries]
        if self._absent and not state.is_from_transformers:
            raise Error(
                f"tensor {some(self._absent)} is missing from the module. If no site has a "
                f"use for it, {self._advice()}"
            )
        spare = {
            name: np.empty(job[name].shape, _arrays.DTYPES[job[name].dtype]) for name in lacked
        }
        self.left_over = {name: spare[name] for name in unused}
        self.targets = {source: state.tensors[name] for name, source in self.sources.items()}
        self.targets |= spare

    def warning(self) -> str | None:
        if not self._absent:
            return None
        return (
            f"the module has no use for the job's tensor {some(self._absent)}, which it sends "
            f"back unchanged. To spare that traffic, {self._advice()}"
        )

    def to_job_names(self, weights: Mapping[str, Any]) -> dict[str, Any]:
        """What to submit for the module's `state_dict`."""
        renamed: dict[str, Any] = {}
        first_names: dict[str, str] = {}
        for given, value in _arrays.entries(weights, self._job.keys() | self.sources.keys()):
            # Opacus's wrapper puts this before each name.
            name = given if given in self.sources else given.removeprefix("_module.")
            if name in self._kept:
                continue
            source = self.sources.get(name, name)
            first = first_names.setdefault(source, name)
            if first != name and not _are_equal(name, value, renamed[source]):
                raise Error(f"tensors {first!r} and {name!r} are one in the job, but they differ")
            renamed[source] = value
        return self.left_over | renamed

    def _advice(self) -> str:
        """Few rules, which match nothing else."""
        others = self._job.keys() - set(self._absent)
        globs: list[str] = []
        for name in self._absent:
            if any(fnmatch.fnmatchcase(name, glob) for glob in globs):
                continue
            prefixes = [name[: dot.end()] + "*" for dot in re.finditer(r"\.", name)]
            wider = [*prefixes, re.sub(r"\d+", "*", name)]
            globs.append(next((glob for glob in wider if not fnmatch.filter(others, glob)), name))
        matches = ", ".join(f"match = {json.dumps(glob, ensure_ascii=False)}" for glob in globs)
        return f'give the job a [[layer]] rule with role = "local" for each of: {matches}'


def some(names: Collection[str]) -> str:
    """The first of the names, and how many more there are."""
    return repr(min(names)) + (f" (and {len(names) - 1} more)" if len(names) > 1 else "")


def _are_equal(name: str, one: Any, other: Any) -> bool:
    first, second = (_arrays.to_raw(name, value).data for value in (one, other))
    return first.ctypes.data == second.ctypes.data or np.array_equal(first, second)
