"""Today's build and those of the releases, which build.sh makes."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, ROOT

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Build:
    version: str
    source: Path
    folder: Path  # With the program, the libraries and the Python package.
    debug: Path  # With the libraries again, with debug information.
    apps: Path | None = None  # Those of apps/, compiled against a release.

    @property
    def program(self):
        return self.folder / "fedpress"

    @property
    def environment(self):
        """In which an app runs on this build's libraries or Python package."""
        paths = {"LD_LIBRARY_PATH": str(self.folder), "PYTHONPATH": str(self.folder / "python")}
        return os.environ | paths

    def page(self, name):
        """A page of the manual, in whichever folder the release has it."""
        return next((self.source / "docs").rglob(name)).read_text()

    def table(self, page, heading):
        """The rows under a heading of the manual. Each cell is a list of its words in backticks."""
        section = self.page(page).split(f"{heading}\n")[1].split("\n#")[0]
        rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
        return [[re.findall(r"`([^`]+)`", cell) for cell in row] for row in rows]


def read_releases():
    for line in (HERE / "releases.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            version, commit = line.split()
            home = ROOT / "build-compat" / commit
            yield Build(version, home / "source", home / "build", home / "debug", home / "apps")


TODAY = Build("today", ROOT, BUILD, ROOT / "build-compat/today")
RELEASES = list(read_releases())
