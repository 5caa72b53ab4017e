"""The wheels of `./run package wheels`, each installed with pip into a clean venv of its Python."""

import functools
import json
import os
import re
import shutil
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import ROOT, both_doors, call, free_port, train_together
from namespaces import AS_ROOT, UNSHARE, needs_namespaces
from pki import Party
from providers import APP, ScriptedProvider
from tutorial import INSTALL, follow_tutorial

pytestmark = pytest.mark.wheels
PYTHONS = ["3.10", "3.11", "3.12", "3.13", "3.14"]
each_python = pytest.mark.parametrize("version", PYTHONS)
TOOLS = ROOT / "build-wheels/tools"
LINE_FIT = ROOT / "examples/line_fit/client.py"


def wheel_for(version):
    [wheel] = (ROOT / "build/packages/wheels").glob(f"*-cp{version.replace('.', '')}-*.whl")
    return wheel


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    @functools.cache
    def install(version):
        folder = tmp_path_factory.mktemp(f"venv{version}")
        call(ROOT / f"build-wheels/python{version}/bin/python", "-m", "venv", folder)
        pip = [folder / "bin/pip", "install", "-q", "--no-compile", "--only-binary=:all:"]
        call(*pip, wheel_for(version))
        return folder

    return install


@pytest.fixture
def version():
    """`each_python` overrides this."""
    return PYTHONS[-1]


@pytest.fixture
def venv(install, version, site, monkeypatch):
    """The site runs its command, and nothing in the environment leads to a build."""
    folder = install(version)
    for name in list(os.environ):
        if name.startswith(("PYTHON", "LD_", "CONDA", "SSL_", "OPENSSL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{folder}/bin:/usr/bin:/bin")
    site.program = folder / "bin/fedpress"
    return folder


def package_in(venv):
    [package] = venv.glob("lib/python3.??/site-packages/fedpress")
    return package


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@each_python
def test_a_wheel_has_its_tag_its_licences_and_no_path_of_the_build(version):
    wheel = wheel_for(version)
    assert "manylinux_2_17_x86_64" in wheel.name
    assert wheel.stat().st_size < 30e6
    with zipfile.ZipFile(wheel) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert "fedpress/py.typed" in files
    assert [name for name, contents in files.items() if bytes(TOOLS) in contents] == []
    [notices] = [text for name, text in files.items() if name.endswith("THIRD_PARTY_NOTICES")]
    named = set(re.findall(r"^===== (\S+)", notices.decode(), re.MULTILINE))
    assert named >= {"libgrpc", "openssl", "libcurl", "libstdcxx", "cjose", "pybind11", "Chart.js"}


@each_python
@both_doors
def test_the_command_serves_a_job_over_tls(site, venv):
    train_together(site, [[venv / "bin/python", LINE_FIT]] * 2)


def test_the_command_serves_a_job_under_secure_aggregation(site, venv):
    secure = "[privacy]\nsecure_aggregation = true\nbits = 16"
    train_together(site, [[venv / "bin/python", LINE_FIT]] * 3, tables=secure)


SIMULATION = """
import json, os
import numpy as np
import fedpress

def train(task, index):
    assert os.getpid() != parent
    task.submit({"w": task.weights["w"] + index}, examples=1)

parent, seen = os.getpid(), []
def evaluate(weights):
    seen.append(float(weights["w"][0]))
    return {"first": seen[-1]}

result = fedpress.simulate(
    {"w": np.zeros(3)}, train=train, evaluate=evaluate, clients=5, rounds=3, workers=2
)
print(json.dumps([fedpress.__file__, seen, result.weights["w"].tolist()]))
"""


@each_python
def test_a_simulation_runs_on_workers(site, venv):
    (site.folder / "study.py").write_text(SIMULATION)
    source, seen, weights = json.loads(site.run("study.py", program=venv / "bin/python"))
    assert Path(source).is_relative_to(venv)
    assert seen[-3:] == pytest.approx([2, 4, 6])
    assert weights == pytest.approx([6, 6, 6])


def test_the_tutorial_runs_from_its_pip_install_on(tmp_path):
    call(ROOT / "build-wheels/python3.12/bin/python", "-m", "venv", tmp_path / "venv")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    env["PATH"] = f"{tmp_path}/venv/bin:/usr/bin:/bin"
    call("bash", "-ec", INSTALL, cwd=ROOT, env=env)
    follow_tutorial(tmp_path, env)


@both_doors
def test_the_program_and_the_module_run_on_glibc_2_17(site, venv, tmp_path):
    glibc = TOOLS / "x86_64-conda-linux-gnu/sysroot/lib64"
    assert (glibc / "libc-2.17.so").exists()
    for name in ("libgcc_s.so.1", "libz.so.1"):  # The sysroot lacks these.
        shutil.copy(TOOLS / "lib" / name, tmp_path)
    loader, libraries = glibc / "ld-linux-x86-64.so.2", f"{glibc}:{tmp_path}"
    # As a command, this loader cannot start a position-independent program. So a copy names it.
    program = package_in(venv) / "bin/on-old-glibc"
    shutil.copy(program.with_name("fedpress"), program)
    call(TOOLS / "bin/patchelf", "--set-interpreter", loader, program)
    site.program = script(tmp_path / "old", f'LD_LIBRARY_PATH={libraries} exec {program} "$@"')
    train_together(site, [[venv / "bin/python", LINE_FIT]])

    # NumPy's wheels for this Python need a later glibc, so the module is imported without it.
    probe = "import _native, os; print(os.confstr('CS_GNU_LIBC_VERSION'))"
    [module] = package_in(venv).glob("_native*.so")
    python = (venv / "bin/python").resolve()
    command = [loader, "--library-path", libraries, python, "-c", probe]
    assert call(*command, cwd=module.parent) == "glibc 2.17\n"


NEIGHBOURS = """
import ctypes, runpy, ssl, sys
from concurrent.futures import ThreadPoolExecutor

# PyTorch, for one, makes its C++ library global like this.
for name in ("libstdc++.so.6", "libssl.so.3"):
    ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
import grpc
from google.protobuf.wrappers_pb2 import StringValue
import fedpress

server = grpc.server(ThreadPoolExecutor(1))
echo = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Own", echo)])
port = server.add_insecure_port("127.0.0.1:0")
server.start()
with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
    ask = channel.unary_unary("/Own/Echo", StringValue.SerializeToString, StringValue.FromString)
    assert ask(StringValue(value="before")).value == "before"
    runpy.run_path(sys.argv.pop(1))
    assert ask(StringValue(value="after")).value == "after"
server.stop(None)
"""


def test_the_module_shares_a_process_but_no_symbol_with_grpcio_and_protobuf(site, venv, tmp_path):
    call(venv / "bin/pip", "install", "-q", "--no-compile", "grpcio", "protobuf")
    tracing = os.environ | {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(tmp_path / "trace")}
    train_together(site, [[venv / "bin/python", "-c", NEIGHBOURS, LINE_FIT]], tracing)
    trace = "".join(path.read_text() for path in tmp_path.glob("trace.*"))
    crossings = set()
    for pair in set(re.findall(r"binding file (\S+) \[0\] to (\S+)", trace)):
        others = [path for path in pair if "site-packages/fedpress" not in path]
        if len(others) == 1:
            crossings.add(Path(others[0]).name.split(".")[0])
    assert "libc" in crossings
    glibc = {"ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "libresolv", "librt"}
    assert crossings <= glibc | {"libgcc_s", "libz", "python"}


VISIT = """
import sys, fedpress
with fedpress.Client(
    sys.argv[1], state_dir="device", id_token=lambda: sys.argv[2], give_up_after=3
) as client:
    client.next_task(timeout=60).give_back()
"""
BUNDLES = {
    "debian": "ssl/certs/ca-certificates.crt",
    "red-hat": "pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "suse": "ssl/ca-bundle.pem",
    "elsewhere": "other.pem",
}


@needs_namespaces
@pytest.mark.parametrize("door", ["https"])
@pytest.mark.parametrize("system", BUNDLES)
def test_without_a_ca_the_systems_authorities_are_trusted(site, venv, tmp_path, system):
    """By a device and an admin for the server, and by the server for an OpenID provider."""
    site.run("init", ".", "--model", "model.safetensors")
    root = Party("CN=root")
    own = Party("CN=provider", root, host="localhost")
    (site.folder / "provider.pem").write_text(own.certificate + own.key)
    trusted = root.certificate + (site.folder / "tls/ca.crt").read_text()

    # Every program sees this folder as /etc.
    bundle = tmp_path / "etc" / BUNDLES[system]
    bundle.parent.mkdir(parents=True)
    (tmp_path / "etc/hosts").write_text("127.0.0.1 localhost\n")
    setting = "SSL_CERT_FILE=/etc/other.pem" if system == "elsewhere" else ""
    enter = f"""mount --bind {tmp_path}/etc /etc && exec env {setting} "$0" "$@" """
    inside = f"exec {UNSHARE} {' '.join(AS_ROOT)} --mount sh -c '{enter}' {venv}/bin"
    python = script(tmp_path / "python", f'{inside}/python "$@"')
    site.program = script(tmp_path / "fedpress", f'{inside}/fedpress "$@"')

    with ExitStack() as cleanup:
        provider = ScriptedProvider(cleanup, tls=[site.folder / "provider.pem"])
        job = f"""clients_per_round = 1
            [tls]
            admins = ["admin"]
            [[enrolment.provider]]
            issuer = "{provider.issuer}"
            audience = "{APP}"
        """
        site.write_job(job=job, listen=f"127.0.0.1:{free_port()}")
        bundle.write_text(trusted)
        where = ["--server", site.serve().address, "--server-ca", "system"]
        site.run("invite", "job.toml", "--sign-in", "-o", "app.toml", *where)
        site.run("enroll", "job.toml", "admin", "--admin", "-o", "admin.toml", *where)
        visit = ["-c", VISIT, "app.toml", provider.token()]
        site.run(*visit, program=python)
        site.run("status", "admin.toml")

        bundle.write_text(root.certificate)
        assert "the system" in site.run(*visit, program=python, code=1)
        assert "TLS with" in site.run("status", "admin.toml", code=1)
