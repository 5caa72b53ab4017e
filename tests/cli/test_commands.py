"""The `fedpress` program as an operator uses it."""

import re
import resource
import socket
import subprocess
import urllib.request

import pytest
from harness import BUILD, ROOT, needs_examples, wait_for, without_sanitizers


def test_init_writes_a_job_that_works_and_keeps_keys_private(site):
    site.run("init", ".", "--model", "model.safetensors", "--host", "fl.example.org")
    site.run("enroll", "job.toml", "Klinik Zürich", "-o", "a.toml")
    assert 'server = "fl.example.org:7878"' in (site.folder / "a.toml").read_text()
    for secret in ["tls/ca.key", "tls/server.key", "a.toml"]:
        assert (site.folder / secret).stat().st_mode & 0o777 == 0o600
    assert site.status() == {"state": "new", "round": 0, "rounds": 20, "history": []}


def test_commands_replace_nothing_that_a_job_needs(site):
    site.run("init", ".", "--model", "model.safetensors")
    assert "exists" in site.run("init", ".", "--model", "model.safetensors", code=1)
    assert "exists" in site.run("enroll", "job.toml", "a", "-o", "job.toml", code=1)
    assert "another file" in site.run("export", "job.toml", "-o", "model.safetensors", code=1)
    assert "not a model" in site.run("export", "job.toml", "-o", "tls/ca.key", code=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["init", "new", "--model", "absent"], "absent: No such file"),
        (["init", "new", "--model", "model.safetensors", "--host", "a,DNS:b"], "--host"),
        (["init", "new", "--model", "model.safetensors", "--host", "0.0.0.0"], "cannot dial"),
        (["enroll", "job.toml", "a\nb", "-o", "a.toml"], "client name"),
        (["enroll", "job.toml", "a", "-o", "a.toml", "--server", "b.example:1"], "not valid for"),
        (["export", "job.toml", "-o", "out"], "holds no job yet"),
        (["backup", "tls/admin.toml", "-o", "out"], "this needs the server's job file"),
        (["status", "absent.toml"], "absent.toml: No such file"),
        (["status", "tls"], "Is a directory"),
        (["serve", "model.safetensors"], "expected TOML"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(site, arguments, cause):
    site.run("init", ".", "--model", "model.safetensors")
    before = sorted(site.folder.rglob("*"))
    assert cause in site.run(*arguments, code=1)
    assert sorted(site.folder.rglob("*")) == before


def test_serve_names_the_line_of_a_port_in_use(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        site.write_job(listen=f"127.0.0.1:{taken.getsockname()[1]}", server="insecure = true")
        message = site.run("serve", "job.toml", code=1)
    assert re.search(r"job.toml:2: server.listen: .*already in use", message)
    assert not (site.folder / "state").exists()


def test_serve_without_certificates_says_how_to_get_them(site):
    site.write_job()
    assert "fedpress init" in site.run("serve", "job.toml", code=1)


def test_status_works_with_the_server_up_and_down(site):
    site.write_job(server="insecure = true")
    job = site.folder / "job.toml"
    job.write_text(job.read_text().replace("monitor = ''", "monitor = '127.0.0.1:0'"))
    server = site.serve()
    wait_for(lambda: "waiting for 10 more updates" in site.run("status", "job.toml"))
    assert site.status()["state"] == "running"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert direct.open(re.search(r"http://\S+", server.log())[0] + "healthz").read() == b"ok\n"
    server.terminate()
    assert server.wait(10) == 0
    assert site.status()["state"] == "stopped"
    assert "no round 1" in site.run("export", "job.toml", "--round", 1, "-o", "out", code=1)


@needs_examples
def test_a_killed_server_resumes_and_its_clients_rejoin_over_tls(site):
    site.run("new", "net.safetensors", 1, program="fashion_model")
    site.run("init", ".", "--model", "net.safetensors")
    job = "rounds = 6\nclients_per_round = 2\nconfig.learning_rate = 0.05"
    site.write_job("net.safetensors", job)
    server = site.serve()
    clients = []
    for shard in range(2):
        site.run("enroll", "job.toml", shard, "-o", shard, "--server", server.address)
        clients.append(site.start(shard, shard, 10, 1, program="fashion_client"))
    wait_for(lambda: "round 2/6" in server.log())
    server.kill()
    server.wait()

    site.write_job("net.safetensors", job, listen=server.address)
    assert site.serve("--exit-when-done").wait(60) == 0
    assert [client.wait(60) for client in clients] == [0, 0]
    status = site.status()
    assert (status["state"], status["round"]) == ("finished", 6)
    history = status["history"]
    assert [(entry["round"], entry["clients"]) for entry in history] == [
        (number, 2) for number in range(1, 7)
    ]
    assert history[-1]["metrics"]["loss"] < history[0]["metrics"]["loss"]
    assert history[0]["bytes_up"] == pytest.approx(2 * 159_010, rel=0.01)


@needs_examples
def test_the_demo_trains_and_leaves_a_model(tmp_path):
    for program in ["fedpress", "fashion_client", "fashion_model"]:
        (tmp_path / program).symlink_to(BUILD / program)
    command = [ROOT / "examples/fashion_mnist/demo.sh", tmp_path, "--rounds", "5"]
    output = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    assert float(re.search(r"Test accuracy: ([\d.]+)%", output)[1]) > 75
    assert "% saved" in output
    assert (tmp_path / "demo/trained.safetensors").exists()


@without_sanitizers
def test_a_server_that_cannot_have_its_threads_says_so(site):
    site.write_job(server="insecure = true\nthreads = 1024")

    def limit():  # Too little for that many stacks.
        resource.setrlimit(resource.RLIMIT_STACK, (8 << 20, 8 << 20))
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))

    command = [BUILD / "fedpress", "serve", "job.toml"]
    done = subprocess.run(
        command, cwd=site.folder, preexec_fn=limit, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1
    assert re.search(r"cannot start \d+ threads", done.stderr)
