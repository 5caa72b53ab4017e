"""The folder of a Flower project, read with Flower's own loaders."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flwr.clientapp import ClientApp
from flwr.common.config import flatten_dict, get_project_config
from flwr.supercore.object_ref import load_app

from fedpress._errors import Error
from fedpress._storage import FilePath


class Project:
    """Only `load` imports the app, so a simulation's own process never has to."""

    def __init__(self, folder: FilePath) -> None:
        self._folder = Path(folder).resolve()
        try:
            table = get_project_config(self._folder)["tool"]["flwr"]["app"]
            self._defaults: dict[str, Any] = flatten_dict(table.get("config"))
            self._reference: str = table["components"]["clientapp"]
        except (OSError, ValueError, KeyError) as error:
            raise Error(f"{self._folder} is no Flower project with a ClientApp: {error}") from error

    def run_config(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := overrides.keys() - self._defaults.keys():
            raise Error(
                f"run_config: the project has no key {min(unknown)!r}; "
                f"its keys are {', '.join(self._defaults) or 'none'}"
            )
        return {**self._defaults, **overrides}

    def load(self) -> ClientApp:
        self._refuse_namesake()
        app = load_app(self._reference, Error, self._folder)
        if not isinstance(app, ClientApp):
            raise Error(f"{self._reference}: expected a ClientApp, got {type(app).__name__}")
        return app

    def _refuse_namesake(self) -> None:
        """Flower's loader takes any module of that name which the process has imported."""
        module = self._reference.partition(":")[0]
        imported = getattr(sys.modules.get(module), "__file__", None)
        own = self._folder.joinpath(*module.split(".")).with_suffix(".py")
        if imported and own.exists() and not own.samefile(imported):
            raise Error(
                f"this process has imported {module} from {imported}, so it cannot load {own}",
                "failed_precondition",
            )
