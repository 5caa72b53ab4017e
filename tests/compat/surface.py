"""Finds the names that a build offers, by running it as users do.

A surface maps each name to what its user must supply: a command's required options, or a function's
required parameters. From one release to the next, names may only come, and requirements only go.
"""

import csv
import io
import json
import re
import sys

import numpy as np
from builds import HERE
from clients import Crowd, deliver, join
from harness import WITH_MONITOR, call, fetch, wait_for
from safetensors.numpy import save_file


def breaks(released, today):
    gone = [f"{name} is gone" for name in released if name not in today]
    return gone + [
        f"{name} now requires {need}"
        for name, needs in released.items()
        for need in today.get(name, [])
        if need not in needs
    ]


def names(found):
    return {name: [] for name in found}


def command_line(site, build, *command):
    """The commands, and their flags and positional arguments."""
    title = " ".join(["fedpress", *command])
    surface, section, position = {title: []}, None, 0
    for line in site.run(*command, "--help").splitlines():
        if re.fullmatch(r"\w+:", line):
            section = line
        if not (entry := re.match(r"  (\S+)((?: \S+)*)", line)):  # Up to the description.
            continue
        first, facts = entry[1], entry[2].split()
        if section == "Subcommands:":
            surface |= command_line(site, build, *command, first)
            continue
        position += section == "Positionals:"
        spellings = [f"argument {position}"] if section == "Positionals:" else first.split(",")
        takes_value = bool(facts) and re.match(r"[A-Z]{2}", facts[0])
        for spelling in spellings:
            surface[f"{title} {spelling}" + (" VALUE" if takes_value else "")] = []
            if "..." in facts:
                surface[f"{title} {spelling}, repeated"] = []
        if "REQUIRED" in facts:
            surface[title].append(spellings[-1])
    return surface


def python_package(site, build):
    script = HERE / "python_names.py"
    return json.loads(call(sys.executable, script, env=build.environment, cwd=site.folder))


def json_fields(path, value):
    """The path and the type of each value, such as "status.history[].round: number"."""
    if isinstance(value, dict):
        yield f"{path}: object"
        for key, item in value.items():
            yield from json_fields(f"{path}.{key}", item)
    elif isinstance(value, list):
        yield f"{path}: list"
        for item in value:
            yield from json_fields(f"{path}[]", item)
    else:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def status_fields(site):
    status = site.status()
    yield from json_fields("status", status)
    for number in range(1, status["round"] + 1):
        record = json.loads(site.run("status", "job.toml", "--json", "--round", number))
        yield from json_fields("status --round", record)
    columns = next(csv.reader(io.StringIO(site.run("status", "job.toml", "--csv"))))
    yield from (f"status --csv: {column}" for column in columns)


RULE = """cp "$1/round.json" . && cp "$1/model.safetensors" "$1/next.safetensors"\n"""
EVALUATION = """[ ! -e evaluated ] && touch evaluated && echo '{"accuracy": 1}'\n"""
EVENTFUL_JOB = """[aggregation]
strategy = "external"
command = ["sh", "rule.sh"]
max_norm = 1
[evaluation]
every = 1
clients = 1
command = ["sh", "evaluate.sh"]
best = "accuracy"
goal = "max"
patience = 1
"""


def eventful_job(site, build):
    """A task that is given back, a failed round, a failed evaluation, an early end, a rollback."""
    (site.folder / "rule.sh").write_text(RULE)
    (site.folder / "evaluate.sh").write_text(EVALUATION)
    server = site.serve_plainly(None, EVENTFUL_JOB)
    with join(server, "idle") as client:
        client.next_task(timeout=60).give_back()
    with join(server, kinds=["train", "evaluate"]) as client:
        for examples in [1, 0]:
            deliver(client, 1, examples=examples, metrics={"loss": 1})
            task = client.next_task(timeout=60)
            task.submit(task.weights, examples=1, metrics={"loss": 1})
        assert client.next_task(timeout=60) is None
    found = list(status_fields(site))
    site.run("rollback", "job.toml", "--round", 0)
    found += status_fields(site)
    found += json_fields("round.json", json.loads((site.folder / "round.json").read_text()))
    return names(found)


def private_job(site, build):
    privacy = "secure_aggregation = true\nclip_norm = 1\nepsilon = 8\nrelease_metrics = true"
    server = site.serve_plainly(None, f"clients_per_round = 2\n[privacy]\n{privacy}")
    with Crowd() as crowd:
        crowd.run_round([join(server, name) for name in "ab"], [0.01] * 2)
    site.round(1)
    return names(status_fields(site))


def relayed_job(site, build):
    site.serve_plainly(None, "[tls]\nrelays = ['r']")
    site.run("enroll", "job.toml", "r", "--relay=localhost", "-o", "r.toml")
    own = ["--set=server.listen=127.0.0.1:0", "--set=server.monitor="]
    with join(site.listening(site.start("relay", "r.toml", *own))) as client:
        deliver(client)
        site.round(1)
    return names(status_fields(site))


def codecs(site, build):
    listed = json.loads(site.run("codecs", "--json"))
    found = [f"codec {codec['id']}: {codec['name']}" for codec in listed]
    found += json_fields("codecs", listed)
    save_file({"w": np.linspace(0, 1e6, 2000, dtype=np.float32)}, site.folder / "large")
    tried = site.run("codecs", "large", "--json", "--codec=quant", "--codec=fp16")  # One fails.
    return names([*found, *json_fields("codecs FILE", json.loads(tried))])


def json_log(site, build):
    site.write_job(server="insecure = true\nlog_format = 'json'")
    server = site.start("serve", "job.toml")
    wait_for(lambda: "\n" in server.log())
    return names(json_fields("log", json.loads(server.log().splitlines()[0])))


def monitor(site, build):
    """The routes that the manual names, and each metric's type, labels and their values."""
    address = site.serve_plainly(None, flags=WITH_MONITOR).monitor
    wait_for(lambda: fetch(f"{address}/readyz")[0] == 200)
    routes = ["/", "/healthz", "/metrics", "/readyz"]
    found = [f"GET {route}" for route in routes if fetch(address + route)[0] == 200]
    for line in fetch(f"{address}/metrics")[1].splitlines():
        if line.startswith("# TYPE "):
            found.append(line)
        elif series := re.match(r"(\w+)(?:\{(.*)\})? ", line):
            labels = [label for label in (series[2] or "").split(",") if label]
            found += [series[1], *(f"{series[1]}{{{label}}}" for label in labels)]
    return names(found)


PARTS = [command_line, python_package, eventful_job, private_job, relayed_job, codecs]
PARTS += [json_log, monitor]
