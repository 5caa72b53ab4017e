from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from fedpress import _native
from fedpress._arrays import RawTensor
from fedpress._offered_model import OfferedModel

if TYPE_CHECKING:
    from fedpress._client import Client


class PublishedModel(OfferedModel):
    """A job's published model, whose signature has been checked. Nothing is fetched until asked.

    A fetch gives this model, or a later one if the client has found that meanwhile or the server no
    longer keeps this one. `round` and `version` are then those of the model that was fetched.
    """

    def __init__(self, owner: Client, asked_job: str, facts: _native.ModelFacts) -> None:
        job, number, version, tensors = facts
        super().__init__(owner, tensors)
        self.job: str = job
        self.round: int = number  # The round whose result it is; 0 for the job's first model.
        self.version: int = version  # Equal versions mean equal values.
        self._asked_job = asked_job

    def __repr__(self) -> str:
        return f"<fedpress.PublishedModel of {self.job!r}, after round {self.round}>"

    def _fill(self, tensors: Sequence[RawTensor], timeout: timedelta | None) -> None:
        self.round, self.version = self._client.fetch_published(self._asked_job, tensors, timeout)
