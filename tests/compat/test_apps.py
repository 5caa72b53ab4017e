"""Apps and a plug-in that were compiled against a release run, as they are, on today's code."""

import json
import re
import tomllib

import numpy as np
import pytest
from builds import HERE, TODAY
from harness import call
from proxy import Proxy
from safetensors.numpy import save_file

import fedpress

pytestmark = pytest.mark.compat

APPS = ["c_client", "cpp_client", "cpp_codecs"]
JOB = """rounds = 2
clients_per_round = 1
config = { rate = 0.5, steps = 3, shuffle = true, town = "Zürich", net.widths = [40, 50] }
[selection.require]
region = "eu"
[evaluation]
clients = 1
[compression]
plugins = [%s]
upload = ["topk", "sign"]
[[layer]]
match = "base"
role = "frozen"
[[layer]]
match = "w_tied"
same_as = "w"
"""


@pytest.fixture
def plugin(release):
    return release.folder / "libsign_codec.so"


@pytest.mark.parametrize("app", ["c_client", "cpp_client"])
def test_a_released_app_trains_through_a_released_plugin(site, release, plugin, dead_address, app):
    model = {"w": np.ones((40, 50), np.float32), "count": np.array(7)}
    save_file(model | {"base": np.ones(2, np.float16)}, site.folder / "model.safetensors")
    site.run("init", ".", "--model", "model.safetensors")
    site.write_job(job=JOB % json.dumps(str(plugin)))
    server = site.serve()
    site.run("enroll", "job.toml", "a", "-o", "a.toml", "--server", server.address)
    file = site.folder / "a.toml"  # It will get through only with `proxy` and `server_name`.
    file.write_text(file.read_text().replace(server.address, dead_address))
    credentials = tomllib.loads(file.read_text())
    pems = [credentials[key] for key in ["ca", "certificate", "key"]]
    with Proxy(server.address, tunnel=True) as proxy:
        arguments = ["a.toml", f"http://{proxy.address}", plugin, dead_address, *pems]
        call(release.apps / app, *arguments, cwd=site.folder, env=TODAY.environment)

    trained = site.model_after(2)
    assert trained["w"].ravel().tolist() == [2 if i % 3 == 0 else 0 for i in range(2000)]
    assert trained["count"] == 7 + 1 + 2
    last = site.round(2)
    assert (last["examples"], last["metrics"]) == (10, {"first": 1.5})
    assert (last["evaluation"]["examples"], last["evaluation"]["metrics"]) == (5, {"first": 2})
    assert any((site.folder / "device").iterdir())


def test_a_released_app_uses_the_codecs(site, release, plugin):
    call(release.apps / "cpp_codecs", plugin, cwd=site.folder, env=TODAY.environment)
    written = fedpress.load(site.folder / "written.safetensors")["w"]
    assert np.array_equal(written.ravel(), np.arange(70_000) % 101 - 50)


def test_a_released_plugin_loads_into_the_python_package(plugin):
    blob = fedpress.encode(np.array([1, -2, 6], np.float32), "sign", plugins=[plugin])
    assert fedpress.decode(blob, plugins=[plugin]).tolist() == [3, -3, 3]


def test_the_apps_do_get_the_libraries_that_a_test_asks_for(release):
    for build in [release, TODAY]:
        loaded = call("ldd", release.apps / "cpp_client", env=build.environment)
        folders = re.findall(r"libfedpress-\S+ => (.+)/libfedpress", loaded)
        assert folders == [str(build.folder)] * 2


def test_the_apps_call_every_exported_function(release):
    def symbols(which, files):
        lines = call("nm", "--dynamic", "--demangle", which, *files).splitlines()
        return {found[1] for line in lines if (found := re.search(r" [TU] (fedpress.*?)@", line))}

    exported = symbols("--defined-only", release.folder.glob("libfedpress-*.so"))
    called = symbols("--undefined-only", [release.apps / app for app in APPS])
    private = ("Client::Ask(", "Task::Task(std::shared_ptr", "Tensor::Tensor(fedpress::TensorType,")
    assert len(exported) > 80
    assert {
        name for name in exported - called if not any(part in name for part in private)
    } == set()


def test_what_was_written_for_a_release_compiles_with_todays_headers(release):
    flags = ["-fsyntax-only", "-I", TODAY.source / "include"]
    call("gcc", *flags, *HERE.glob("apps/*.c"))
    plugin = release.source / "examples/sign_codec/plugin.cc"
    call("g++", "-std=c++20", *flags, *HERE.glob("apps/cpp_*.cc"), plugin)
