from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeAlias

from fedpress._arrays import RawTensor

_Type: TypeAlias = tuple[str, tuple[int, ...], int]
TensorFacts: TypeAlias = tuple[str, _Type, int, str, str, str, str]
TaskFacts: TypeAlias = tuple[
    int, int, int, int, dict[str, Any], list[TensorFacts], int, bool, str, bytes
]
ModelFacts: TypeAlias = tuple[str, int, int, list[TensorFacts]]

version: str

class Tensor:
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def describe(self) -> _Type: ...

def encode(tensor: RawTensor, spec: str, seed: int, plugins: Sequence[bytes], /) -> bytes: ...
def decode(blob: bytes, plugins: Sequence[bytes], /) -> Tensor: ...
def save(tensors: Sequence[RawTensor], metadata: dict[str, str], path: bytes, /) -> None: ...
def load(path: bytes, /) -> dict[str, Tensor]: ...

class Options:
    server: str
    server_name: str
    job: str
    proxy: str
    attributes: dict[str, str]
    require_secure_aggregation: bool
    min_cohort: int
    min_noise_multiplier: float
    min_distributed_noise: float
    require_summed_reports: bool
    max_rounds: int | None
    peer_ca: str
    ca: str
    certificate: str
    key: str
    insecure: bool
    name: str
    codecs: list[str]
    give_up_after: timedelta | None
    @staticmethod
    def read(path: bytes, /) -> Options: ...
    def keep_state_in(self, path: bytes, /) -> None: ...
    def ship_with(self, path: bytes, /) -> None: ...
    def load_codecs(self, plugins: Sequence[bytes], /) -> None: ...
    def take_kinds(self, kinds: Sequence[int], /) -> None: ...
    def expect(self, name: str, dtype: str, shape: Sequence[int], size: int, /) -> None: ...

class Client:
    def __init__(
        self,
        options: Options,
        log: Callable[[bool, str], None],
        progress: Callable[[bool, int, int], None] | None,
        sign: Callable[[bytes], bytes] | None,
        id_token: Callable[[], str] | None,
        /,
    ) -> None: ...
    def ask(
        self, wait: bool, timeout: timedelta | None, /
    ) -> tuple[tuple[int, TaskFacts] | None, bool, int]: ...
    def fetch(
        self, serial: int, weights: Sequence[RawTensor], timeout: timedelta | None, /
    ) -> int: ...
    def submit(
        self,
        serial: int,
        weights: Sequence[RawTensor],
        examples: int,
        metrics: dict[str, float],
        timeout: timedelta | None,
        /,
    ) -> tuple[bool, str, bool]: ...
    def give_back(self, serial: int, /) -> None: ...
    def find_model(self, job: str, timeout: timedelta | None, /) -> ModelFacts: ...
    def fetch_published(
        self, job: str, weights: Sequence[RawTensor], timeout: timedelta | None, /
    ) -> tuple[int, int]: ...
    def pending(self) -> tuple[int, int, bool] | None: ...
    def discard_pending(self) -> None: ...
    def held_version(self) -> int | None: ...
    def milliseconds_left(self, serial: int, /) -> int | None: ...
    def close(self) -> None: ...

def treat_files_as_throwaway() -> None: ...
