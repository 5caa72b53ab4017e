import json
import os
import re

import pytest
from clients import deliver, join
from harness import wait_for


def test_the_command_line_beats_the_environment_which_beats_the_file(site):
    job = "rounds = 9\nconfig = {a = 1, b = 1, c = 1}\n[[layer]]\nmatch = 'w'\nupload = 'fp16'"
    env = {"FEDPRESS_JOB__CONFIG__B": "2", "FEDPRESS_JOB__CONFIG__C": "2"}
    env["FEDPRESS_SERVER_PORT"] = "tcp://10.0.0.1:7878"  # As Kubernetes sets it.
    settings = ["job.config.c=3", "job.rounds = 30", "job.config.d=a=b #1", "layer.0.upload=quant"]
    settings += ["job.config.e=[1, 'é']", "job.round_timeout=10m", "job.config.f.g=true"]
    flags = [f"--set={setting}" for setting in settings]
    server = site.serve_plainly(None, job, env=os.environ | env, flags=flags)
    task = join(server).next_task()
    assert task.config == {"a": 1, "b": 2, "c": 3, "d": "a=b #1", "e": [1, "é"], "f": {"g": True}}
    assert task.rounds == site.status()["rounds"] == 30
    assert task.tensors["w"].upload_codec == "quant"


def test_every_command_takes_overrides(site):
    server = site.serve_plainly(None, flags=["--set", "server.state_dir=else where"])
    deliver(join(server))
    env = {"FEDPRESS_SERVER__STATE_DIR": "else where"}
    wait_for(lambda: "1 of 20" in site.run("status", "job.toml", env=env))
    assert site.status()["state"] == "new"
    site.run("pause", "job.toml", env=env)
    site.run("export", "job.toml", "-o", "out", "--set=server.state_dir=else where")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("job.rounds", "--set: expected key=value"),
        ("job.rounds=many", "--set: job.rounds: expected a whole number"),
        ("job.round=5", '--set: unknown key "round" in [job]; did you mean "rounds"'),
        ("rounds=5", "it belongs in [job]"),
        ("job..rounds=5", "expected a key"),
        ("=5", "expected a key"),
        ("job.rounds=5\nserver.insecure = true", "expected a whole number"),
        ("job.model.first=x", "is not a table"),
        ("layer.1.upload=none", "in a list of 1"),
        ("job.schedule.0.from_round=2", "has no list"),
        ("job.seed=.1", "expected a number such as 0.1"),
        ("job.config.a=\udcff", "expected UTF-8"),
    ],
)
def test_a_wrong_override_is_named(site, setting, message):
    site.write_job(job="seed = 1\n[[layer]]\nmatch = 'w'", server="insecure = true")
    assert message in site.run("serve", "job.toml", "--check", "--set", setting, code=1)


def test_a_wrong_variable_is_named(site):
    site.write_job()
    for name, message in {
        "FEDPRESS_JOB__ROUNDS": "FEDPRESS_JOB__ROUNDS: job.rounds: expected a whole number",
        "FEDPRESS_JOB_MIN_CLIENTS": "write FEDPRESS_JOB__MIN_CLIENTS",
        "FEDPRESS_JOB_CONFIG_MAX_STEPS": "write FEDPRESS_JOB__CONFIG__MAX_STEPS",
    }.items():
        assert message in site.run("status", "job.toml", env={name: "0"}, code=1)


def test_check_finds_mistakes_and_touches_nothing(site):
    def check(*settings, code=0):
        flags = [f"--set={setting}" for setting in settings]
        return site.run("serve", "job.toml", "--check", *flags, code=code)

    site.write_job()
    assert "tls/server.crt does not exist" in check(code=1)
    assert "ready to serve" in check("server.insecure=true")
    assert not (site.folder / "state").exists()
    site.serve_plainly(None)
    assert "ready to serve" in check()
    assert "matches no tensor" in check("layer=[{match = 'x'}]", code=1)
    assert "no program" in check("evaluation.command=absent", code=1)
    for command in ('"a\\u0000b"', '["true", "a\\u0000b"]'):
        assert "without a NUL" in check(f"evaluation.command={command}", code=1)
    assert "another model" in check("layer=[{match = 'w', role = 'buffer'}]", code=1)
    assert "server.listen has" in check("server.listen=[::]:9", "server.monitor=[::]:9", code=1)
    next(site.folder.glob("state/*/token.key")).write_text("")
    assert "token.key is damaged" in check(code=1)


def test_json_logs_have_one_object_on_each_line(site):
    server = site.serve_plainly(None, server="log_format = 'json'")
    deliver(join(server), metrics={"{é} 'x'": 1})
    wait_for(lambda: "round 1/20" in server.log())
    failure = site.run("serve", "job.toml", "--set=server.listen=127.0.0.1:0", code=1)
    entries = [json.loads(line) for line in (server.log() + failure).splitlines()]
    assert all(re.fullmatch(r"[\d-]{10}T[\d:.]{12}Z", entry["time"]) for entry in entries)
    assert any("{é} 'x' 1" in entry["message"] for entry in entries)
    assert entries[-1]["level"] == "error"
    assert "another server" in entries[-1]["message"]
