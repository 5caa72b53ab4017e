"""Opacus's engine, with a site's ledger as its accountant."""

import math
import secrets
import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import opacus
import torch
from opacus.accountants import IAccountant

from fedpress._client import Client
from fedpress._errors import Error
from fedpress._ledger import Ledger, Setting
from fedpress._numbers import to_float
from fedpress._task import Task

_LEDGER_FILE = "ledger"


class PrivacyEngine(opacus.PrivacyEngine):  # type: ignore[misc]
    """What `fedpress.torch.privacy_engine` gives."""

    accountant: "_Accountant"

    def __init__(self, client: Client, epsilon: float, delta: float, release_metrics: bool) -> None:
        epsilon, delta = to_float("epsilon", epsilon), to_float("delta", delta)
        if not (0 < epsilon < math.inf and 0 < delta < 1):
            raise Error(
                f"expected an epsilon above 0 and a delta below 1, got {epsilon} and {delta}"
            )
        if client._state_dir is None:
            raise Error("the privacy ledger needs a client with a state_dir")
        _check_holds_folder(client)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Secure RNG")  # It would need torchcsprng.
            super().__init__()
        # An app may make an engine for each task, and all of them must see each other's steps.
        earlier = client._privacy
        ledger = earlier.accountant._ledger if earlier else Ledger(client._state_dir / _LEDGER_FILE)
        self.accountant = _Accountant(weakref.ref(client), ledger, epsilon, delta)
        self.secure_rng = _secret_generator(torch.device("cpu"))  # It draws the batches.
        self._releases_metrics = release_metrics
        self._optimizer: Any = None
        self._sampling_rate = 0.0
        client._privacy = self

    @property
    def is_spent(self) -> bool:
        """Whether the budget allows no further step of the optimizer that was last made private."""
        return self._optimizer is not None and not self.accountant._allows(
            (float(self._optimizer.noise_multiplier), self._sampling_rate)
        )

    def make_private(self, *, module: torch.nn.Module, **options: Any) -> tuple[Any, ...]:
        if not options.get("poisson_sampling", True):
            raise Error("poisson_sampling: the ledger's epsilon holds only for such batches")
        if options.get("clipping") == "adaptive":
            raise Error("clipping: Opacus does not account for the counts that 'adaptive' uses")
        if options.get("noise_generator") is not None:
            raise Error("noise_generator: noise that can be drawn again hides nothing")
        options["noise_generator"] = _secret_generator(next(module.parameters()).device)
        parts: tuple[Any, ...] = super().make_private(module=module, **options)
        self._optimizer, self._sampling_rate = parts[1], 1 / len(parts[-1])
        # Opacus refuses these layers only where they have parameters to train.
        for layer in module.modules():
            is_guarded = _refuse_to_train in layer._forward_pre_hooks.values()
            if _takes_statistics(layer) and not is_guarded:
                layer.register_forward_pre_hook(_refuse_to_train)
        return parts

    def make_private_with_epsilon(self, **options: Any) -> tuple[Any, ...]:
        with warnings.catch_warnings():
            # After a restart the ledger has the plan's earlier steps, and the plan is the same.
            warnings.filterwarnings("ignore", "You're calling make_private_with_epsilon")
            return tuple(super().make_private_with_epsilon(**options))

    def _complete_report(self, task: Task, metrics: dict[str, float]) -> dict[str, float]:
        """Refuses what would leave the site without noise, and adds what the site has spent."""
        sent = task.tensors if task.kind == "train" else {}
        exact = [name for name, info in sent.items() if info.role in ("sum", "payload")]
        if (metrics or exact) and not self._releases_metrics:
            what = f"metric {min(metrics)!r}" if metrics else f"tensor {exact[0]!r}"
            raise Error(
                f"{what} would leave the site without noise, outside its epsilon; "
                "allow that with privacy_engine(..., release_metrics=True)"
            )
        if task.kind != "train":
            return metrics
        delta = self.accountant.delta
        return metrics | {"fedpress.epsilon": self.get_epsilon(delta), "fedpress.delta": delta}


class _Accountant(IAccountant):  # type: ignore[misc]
    def __init__(
        self, client: weakref.ref[Client], ledger: Ledger, epsilon: float, delta: float
    ) -> None:
        self._client = client
        self._ledger = ledger
        self.epsilon = epsilon
        self.delta = delta

    @property
    def history(self) -> list[tuple[float, float, int]]:
        return [(*setting, steps) for setting, steps in self._ledger.steps.items()]

    def _allows(self, setting: Setting) -> bool:
        return 0 < setting[0] < math.inf and self._ledger.allows(setting, self.epsilon, self.delta)

    def step(self, *, noise_multiplier: float, sample_rate: float) -> None:
        """Opacus calls this before the optimizer's step, which an error prevents."""
        _check_holds_folder(self._client())
        setting = float(noise_multiplier), min(1.0, sample_rate)
        if not self._allows(setting):
            raise Error(
                f"the site has spent epsilon {self.get_epsilon(self.delta):.4g}, and a step with "
                f"the noise multiplier {noise_multiplier:.4g} would pass its budget of "
                f"{self.epsilon:g}; stop training once the engine's is_spent is true",
                "failed_precondition",
            )
        self._ledger.add(setting)

    def get_epsilon(self, delta: float) -> float:
        return self._ledger.epsilon(delta)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """A checkpoint of the app's cannot take back the steps that came after it."""

    def __len__(self) -> int:
        return self._ledger.steps.total()

    @classmethod
    def mechanism(cls) -> str:
        return "prv"


def _check_holds_folder(client: Client | None) -> None:
    """Once a client has let go of its state folder, another may be writing to the ledger."""
    if client is None or client._is_closed:
        raise Error(
            "the privacy engine's client is closed; each client needs an engine of its own",
            "failed_precondition",
        )


def _secret_generator(device: torch.device) -> torch.Generator:
    """Apps seed PyTorch's own, so a restart would repeat its noise and a server could guess it."""
    generator = torch.Generator(device).manual_seed(secrets.randbits(64))
    if device.type != "cpu":
        return generator
    # That kept only 32 bits of the seed. The Mersenne Twister's 624 words follow a short header.
    state = generator.get_state()
    words = state[24 : 24 + 624 * 8].view(torch.int64)
    words.copy_(torch.tensor([secrets.randbits(32) for _ in range(len(words))]))
    return generator.set_state(state)


def _takes_statistics(layer: torch.nn.Module) -> bool:
    is_batch_norm = isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)
    return is_batch_norm or bool(getattr(layer, "track_running_stats", False))


def _refuse_to_train(layer: torch.nn.Module, _: object) -> None:
    if layer.training:
        raise Error(
            f"a {type(layer).__name__} in training mode takes statistics of the records, without "
            "noise; call eval() on that layer, or replace it with opacus's ModuleValidator.fix"
        )
