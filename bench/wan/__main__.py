"""Time and bytes to a fixed accuracy over slow links, beside Flower and NVIDIA FLARE."""

import argparse
import asyncio
import functools
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from peer_runs import install_flare_with_filters, install_peer

from wan.link import Shape
from wan.race import race
from wan.report import Results, Run, draw, print_tables
from wan.systems import SYSTEMS

SHAPES = {"steady": Shape(10, 2, 0.06), "rough": Shape(5, 1, 0.15, seconds_between_cuts=120)}


@functools.cache
def install(build: Path, package: str) -> None:
    is_flare = package == "nvflare"
    version = install_flare_with_filters(build) if is_flare else install_peer(build, package)
    print(f"{package} is at version {version}", flush=True)


def read(file: Path | None, settings: dict[str, float]) -> Results:
    """The runs that `file` has, which must have been made with these settings."""
    if not file or not file.exists():
        return {}
    saved = json.loads(file.read_text())
    if not isinstance(saved, dict) or saved.get("settings") != settings:
        sys.exit(f"{file} does not hold runs with {settings}; give --json another file")
    links = saved["runs"].items()
    return {link: {name: Run(**run) for name, run in runs.items()} for link, runs in links}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench-wan", description=__doc__)
    parser.add_argument("--build", type=lambda path: Path(path).resolve(), default="build")
    parser.add_argument("--link", action="append", choices=SHAPES, help="may be repeated")
    parser.add_argument("--only", action="append", choices=SYSTEMS, help="may be repeated")
    parser.add_argument("--accuracy", type=float, default=77, help="in percent")
    parser.add_argument("--epochs", type=int, default=1, help="of a client in each round")
    parser.add_argument("--minutes", type=float, default=30, help="after which a run is given up")
    parser.add_argument("--seed", type=int, default=1, help="of the shards and the cuts")
    parser.add_argument("--json", type=Path, help="keeps each run; those in it are not run again")
    parser.add_argument("--plot", type=Path, help="a file for the picture")
    options = parser.parse_args()
    os.environ |= {"WAN_SEED": str(options.seed), "WAN_EPOCHS": str(options.epochs)}

    settings = {name: getattr(options, name) for name in ["accuracy", "epochs", "minutes", "seed"]}
    results = read(options.json, settings)
    for link in options.link or SHAPES:
        runs = results.setdefault(link, {})
        for name in [name for name in options.only or SYSTEMS if name not in runs]:
            system = SYSTEMS[name]
            if system.package:
                install(options.build, system.package)
            runs[name] = asyncio.run(
                race(options.build, system, SHAPES[link], options.accuracy, options.minutes)
            )
            print(f"{name}, {link}: {runs[name]}", file=sys.stderr)
            if options.json:
                saved = {"settings": settings, "runs": results}
                options.json.write_text(json.dumps(saved, default=asdict))
    print_tables(results)
    if options.plot:
        draw(results, options.accuracy, options.plot)


if __name__ == "__main__":
    main()
