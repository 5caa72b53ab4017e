"""The server as a process: its signals, its streams, and the commands that it starts."""

import json
import os
import pty
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from clients import deliver, join
from harness import BUILD, both_doors, free_port, wait_for
from namespaces import AS_ROOT, UNSHARE, needs_namespaces


def write_job(site, job=""):
    listen = f"127.0.0.1:{free_port()}"
    job = f"clients_per_round = 1\n{job}"
    site.write_job(job=job, server="insecure = true", listen=listen)
    return SimpleNamespace(address=site.plain_address(listen))


def evaluating_with(*command):
    return f"[evaluation]\nevery = 1\ncommand = {json.dumps(command)}\n"


def serve_through_env(site, *options):
    command = [*options, BUILD / "fedpress", "serve", "job.toml"]
    return site.listening(site.start(*command, program=shutil.which("env")))


def evaluation_of(site, number):
    return wait_for(lambda: site.round(number).get("evaluation"))


@pytest.mark.parametrize("name", ["SIGHUP", "SIGUSR1"])
@both_doors
def test_a_root_and_its_relay_go_on_after_a_signal_that_is_no_request_to_stop(site, name):
    write_job(site, "[tls]\nrelays = ['r']")
    root = serve_through_env(site, "--default-signal")
    site.run("enroll", "job.toml", "r", "--relay=localhost", "-o", "r.toml")
    own = [*site.listen_flags(), "--set=server.monitor="]
    command = ["--default-signal", BUILD / "fedpress", "relay", "r.toml", *own]
    relay = site.listening(site.start(*command, program=shutil.which("env")))
    for process in (root, relay):
        process.send_signal(getattr(signal, name))
    deliver(join(relay, give_up_after=10), 1)
    site.round(1)
    assert root.poll() is relay.poll() is None


@pytest.mark.parametrize("reader", ["terminal", "pipe"])
@both_doors
def test_the_job_goes_on_when_its_log_has_no_reader_any_more(site, reader):
    server = write_job(site, "rounds = 2")
    near, far = pty.openpty() if reader == "terminal" else os.pipe()
    launcher = ["setsid", "--ctty"] if reader == "terminal" else []
    command = ["env", "--default-signal", *launcher, BUILD / "fedpress", "serve", "job.toml"]
    process = subprocess.Popen(command, cwd=site.folder, stdin=far, stdout=far, stderr=far)
    try:
        os.close(far)
        log = b""
        while b"listening on" not in log:
            log += os.read(near, 1000)
        os.close(near)
        client = join(server, give_up_after=10)
        assert deliver(client).accepted
        assert deliver(client).accepted
        site.round(2)
    finally:
        process.terminate()
    assert process.wait(10) == 0


@both_doors
def test_no_file_or_socket_takes_the_place_of_a_closed_stream(site):
    server = write_job(site)
    script = 'exec "$0" serve job.toml >&- 2>&-'
    process = site.start("-c", script, BUILD / "fedpress", program="/bin/sh")
    assert deliver(join(server)).accepted
    assert {os.readlink(f"/proc/{process.pid}/fd/{number}") for number in (1, 2)} == {"/dev/null"}


@pytest.mark.parametrize("experiments", [None, "-tcp_frame_size_tuning"])
def test_a_command_gets_the_environment_that_the_server_was_given(site, experiments):
    script = "import os; print(os.environ.get('GRPC_EXPERIMENTS'), file=open('seen', 'w'))"
    write_job(site, evaluating_with(sys.executable, "-c", script))
    setting = f"GRPC_EXPERIMENTS={experiments}" if experiments else "--unset=GRPC_EXPERIMENTS"
    deliver(join(serve_through_env(site, setting)))
    evaluation_of(site, 1)
    assert (site.folder / "seen").read_text() == f"{experiments}\n"


def test_a_commands_failure_is_seen_though_the_servers_parent_ignores_its_children(site):
    write_job(site, evaluating_with("sh", "-c", """echo '{"loss": 1}'; exit 3"""))
    deliver(join(serve_through_env(site, "--ignore-signal=CHLD")))
    assert "exited with 3" in evaluation_of(site, 1).get("failure", "")


def children_of(pid):
    children = []
    for facts in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{pid}\n" in facts.read_text():
                children.append(facts.parent.name)
    return children


@needs_namespaces
def test_as_a_containers_first_process_the_server_leaves_no_zombie(site):
    # One child stays in the command's group, one leaves it, and one ends while the command runs.
    script = """
        sleep 600 &
        setsid sh -c 'touch left; until [ -e go ]; do sleep 0.05; done' &
        until [ -e left ]; do sleep 0.05; done
        early=$(sh -c 'sleep 0.1 >/dev/null & echo $!')
        while kill -0 $early; do sleep 0.05; done
        exit 3"""
    write_job(site, evaluating_with("sh", "-c", script) + "command_timeout = '20s'")
    command = [*AS_ROOT, "--pid", "--kill-child", BUILD / "fedpress", "serve", "job.toml"]
    outer = site.listening(site.start(*command, program=UNSHARE))
    [server] = children_of(outer.pid)
    deliver(join(outer))
    assert "exited with 3" in evaluation_of(site, 1)["failure"]
    (site.folder / "go").touch()
    wait_for(lambda: not children_of(server), seconds=20)
