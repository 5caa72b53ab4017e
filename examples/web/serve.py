"""Runs a job, and serves a page that trains the demo's classifier in each open tab.

usage: serve.py BUILD_DIR PACKAGE_DIR [--port N] [--rounds N]
"""

import argparse
import contextlib
import functools
import gzip
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DATASET = Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))
CHART_JS = Path("/usr/share/javascript/chart.js/chart.min.js")
PIXELS = 28 * 28
SHARDS = 30
SHARD_SIZE = 2000

JOB = """
[server]
listen = "127.0.0.1:0"
https = "127.0.0.1:0"
monitor = ""
insecure = true   # Only this machine can connect, and each tab names itself.

[https]
origins = ["http://127.0.0.1:{port}", "http://localhost:{port}"]

[job]
model = "first.safetensors"
rounds = {rounds}
clients_per_round = 1

[aggregation]
strategy = "fedbuff"   # Tabs come and go, so none waits for another: each update makes a round.
concurrency = {shards}

[job.config]
learning_rate = 0.1
"""


def write_shards(name: str, count: int, folder: Path) -> None:
    """Each file has the pixels of SHARD_SIZE images, and then their labels."""
    pixels = gzip.decompress((DATASET / f"{name}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((DATASET / f"{name}-labels-idx1-ubyte.gz").read_bytes())[8:]
    for shard in range(count):
        first, end = shard * SHARD_SIZE, (shard + 1) * SHARD_SIZE
        (folder / f"{name}-{shard}").write_bytes(
            pixels[first * PIXELS : end * PIXELS] + labels[first:end]
        )


def fill_site(site: Path, package: Path) -> None:
    shutil.copytree(Path(__file__).parent / "page", site)
    shutil.copytree(package, site / "fedpress")
    shutil.copy(CHART_JS, site)
    write_shards("train", SHARDS, site)
    write_shards("t10k", 1, site)


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run demo-web")
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("package", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--port", type=int, default=7880)
    parser.add_argument("--rounds", type=int, default=200)
    flags = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = folder / "site"
        fill_site(site, flags.package)
        try:
            handler = functools.partial(QuietHandler, directory=site)
            pages = ThreadingHTTPServer(("127.0.0.1", flags.port), handler)
        except OSError as error:
            sys.exit(
                f"cannot listen on port {flags.port}: {error.strerror}; choose one with --port"
            )
        port = pages.server_port
        (folder / "job.toml").write_text(JOB.format(port=port, rounds=flags.rounds, shards=SHARDS))
        new_model = [flags.build / "fashion_model", "new", folder / "first.safetensors", "1"]
        subprocess.run(new_model, check=True)

        serve = [flags.build / "fedpress", "serve", folder / "job.toml"]
        server = stack.enter_context(subprocess.Popen(serve, stderr=subprocess.PIPE, text=True))
        stack.callback(server.terminate)
        for line in server.stderr or ():
            print(line, end="", flush=True)
            if door := re.search(r"the HTTPS door is at (\S+)", line):
                (site / "job.json").write_text(json.dumps({"server": door[1], "shards": SHARDS}))
                threading.Thread(target=pages.serve_forever, daemon=True).start()
                print(
                    f"\nOpen http://127.0.0.1:{port}/ in a few tabs. Ctrl-C ends the job.\n",
                    flush=True,
                )
        sys.exit(server.wait())


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
