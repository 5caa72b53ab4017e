"""A simulation's job file, and its clients' names and options."""

import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedpress import scaffold
from fedpress._errors import Error
from fedpress._local_server import run_program
from fedpress._storage import FilePath, save
from fedpress._toml import check_tables, plain, to_toml

_log = logging.getLogger("fedpress")

NO_WAIT = "100ms"  # The shortest timeout that a job may have.


def address_of(host: str, port: str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class SimulatedJob:
    """The job that a call of `simulate` describes.

    Attributes:
        tables: those of its file, but for the model and the server's address.
        needed: the fewest updates with which a round closes.
        names, options: each client's name, and the arguments that all of them get.
    """

    def __init__(
        self,
        clients: int,
        stated: Mapping[str, Any],
        settings: Mapping[str, Any],
        options: Mapping[str, Any],
        *,
        is_led: bool,
    ) -> None:
        """`stated` are keys of [job], where None states nothing."""
        if clients < 1:
            raise Error(f"clients: expected 1 or more, got {clients}")
        self.names = [f"client-{index:0{len(str(clients - 1))}}" for index in range(clients)]
        self.has_seed_argument = stated.get("seed") is not None
        self.tables = tables = check_tables(settings)
        share = tables.get("privacy", {}).get("sampling_rate", 1)
        expected = max(1, round(share * clients)) if isinstance(share, float) else clients
        job = tables["job"] = {"clients_per_round": expected, **tables.get("job", {})}
        job |= {key: plain(value) for key, value in stated.items() if value is not None}
        self.needed = job.get("min_clients", job["clients_per_round"])
        if isinstance(self.needed, int) and self.needed > clients:
            raise Error(f"a round needs {self.needed} clients, and there are {clients}")
        if isinstance(self.needed, int):
            self._check_participation_limits(job.get("rounds"))
        if "sampling_rate" in tables.get("privacy", {}):
            self.needed = 1  # A sampled round closes with whoever was drawn.
        if tables.get("aggregation", {}).get("strategy") == "scaffold":
            tables["aggregation"].setdefault("clients", clients)

        evaluates = is_led and "clients" in tables.get("evaluation", {})
        kinds = options.get("kinds", ["train", "evaluate"] if evaluates else "train")
        self.options = {**options, "kinds": [kinds] if isinstance(kinds, str) else list(kinds)}
        self._spare_waits_for_nobody()
        # Pacing goes by the clock, so it would make a large simulation slow and not repeatable.
        tables["selection"] = {"max_waiting": clients, **tables.get("selection", {})}

    def write(self, home: Path, model: Mapping[str, Any] | FilePath, host: str | None) -> Path:
        """With a `host`, the server listens there with TLS, and each client gets credentials."""
        home.mkdir(parents=True, exist_ok=True)
        if hasattr(model, "state_dict"):
            raise Error(
                "expected a state_dict, or the file that fedpress.torch.save makes of a module"
            )
        if self.tables.get("aggregation", {}).get("strategy") == "scaffold":
            model = scaffold.with_controls(model)
        if isinstance(model, str | os.PathLike):
            model_file = Path(model).absolute()
        else:
            model_file = Path("first.safetensors")
            save(model, home / model_file)
        listen = address_of(host or "127.0.0.1", "0")
        server = {
            "listen": listen,
            "monitor": "",
            **self.tables.get("server", {}),
            "insecure": host is None,
        }
        tables = self.tables | {"server": server, "job": self.tables["job"] | {"model": model_file}}
        job_file = home / "simulation.toml"
        job_file.write_text(to_toml(tables, "these settings"), encoding="utf-8")
        if host is not None and not (home / "tls").exists():
            with tempfile.TemporaryDirectory(dir=home) as scratch:
                run_program(
                    "init", Path(scratch, "job"), "--model", home / model_file, "--host", host
                )
                Path(scratch, "job", "tls").rename(home / "tls")
        return job_file

    def _check_participation_limits(self, rounds: object) -> None:
        """Values of the wrong kind are left for the server to refuse."""
        limits = self.tables.get("selection", {})
        apart, most = limits.get("min_separation"), limits.get("max_rounds")
        fewest = {}
        if isinstance(apart, int):
            in_turn = min(apart, rounds) if isinstance(rounds, int) else apart
            fewest["min_separation"] = self.needed * in_turn
        if isinstance(most, int) and most > 0 and isinstance(rounds, int):
            fewest["max_rounds"] = -(-self.needed * rounds // most)
        for key, count in fewest.items():
            if count > len(self.names):
                raise Error(f"{key} needs {count} clients, and there are {len(self.names)}")

    def _spare_waits_for_nobody(self) -> None:
        """Changes what would sit out a timeout to no end. The result stays the same."""
        tables, clients = self.tables, len(self.names)
        for table, key in [("selection", "min_waiting"), ("evaluation", "clients")]:
            wanted = tables.get(table, {}).get(key)
            if isinstance(wanted, int) and wanted > clients:
                _log.warning(
                    "%s.%s is %d, and there are only %d clients", table, key, wanted, clients
                )
                tables[table][key] = clients
        if "clients" in tables.get("evaluation", {}) and "evaluate" not in self.options["kinds"]:
            _log.warning(
                "evaluation.clients is set, but no client will evaluate; for that, pass "
                'client_options={"kinds": ["train", "evaluate"]}'
            )
            tables["evaluation"]["timeout"] = NO_WAIT
