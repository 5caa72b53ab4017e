"""The two examples that train the demo's classifier."""

import re
import shutil
import sys

import pytest
from browser import open_chromium
from devices import EDGE, cmake, unpack
from harness import BUILD, ROOT, wait_for

pytestmark = pytest.mark.edge


def test_each_tab_of_the_web_demo_trains_and_plots_also_after_a_reload(site):
    script = ROOT / "examples/web/serve.py"
    demo = site.start(script, BUILD, EDGE / "web/package", "--port=0", program=sys.executable)
    try:
        url = wait_for(lambda: re.search(r"Open (\S+)", demo.log()))[1]
        with open_chromium("window-size=900,760") as browser:

            def shown(field):
                return browser.find_element("id", field).text

            def plotted():
                return browser.execute_script(
                    "return Chart.getChart('plot')?.data.datasets[0].data"
                )

            browser.get(url)
            wait_for(lambda: shown("name") == "tab-1")
            browser.switch_to.new_window("window")  # A hidden tab is slower.
            browser.get(url)
            wait_for(lambda: plotted() and "Training" in shown("status"), 120)
            browser.refresh()
            wait_for(lambda: len(plotted() or []) >= 3, 120)
            assert shown("name") == "tab-2"
            assert float(shown("accuracy").rstrip("%")) > 50
            assert plotted()[-1]["loss"] < plotted()[0]["loss"]
            wait_for(lambda: plotted()[-1]["round"] > len(plotted()))  # The other has made rounds.
    finally:
        demo.terminate()  # So that it ends its server.
        demo.wait(30)


@pytest.mark.cross
@pytest.mark.parametrize("door", ["https"])
def test_the_libtorch_app_trains_in_its_own_tensors(site, tmp_path):
    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    prefixes = f"-DCMAKE_PREFIX_PATH={unpack('linux-x86_64', tmp_path)};{EDGE / 'app-tools'}"
    runtime = EDGE / "app-tools/lib"  # It has a newer libstdc++.
    its_runtime = f"-DCMAKE_EXE_LINKER_FLAGS=-L{runtime} -Wl,-rpath,{runtime}"
    cmake(examples / "libtorch", tmp_path / "build", prefixes, its_runtime)
    site.run("new", "first.safetensors", 1, program="fashion_model")
    site.run("init", ".", "--model", "first.safetensors")
    job = "rounds = 3\nclients_per_round = 2\nconfig.learning_rate = 0.05"
    site.write_job("first.safetensors", job)
    server = site.serve("--exit-when-done")
    apps = []
    for shard in range(2):
        site.run("enroll", "job.toml", shard, "-o", shard, "--server", server.address)
        app = tmp_path / "build/torch_client"
        apps.append(
            site.start(shard, f"state-{shard}", shard, 2, program=app, env={"OMP_NUM_THREADS": "1"})
        )
    for app in apps:
        assert app.wait(300) == 0, app.log()
    site.export()
    accuracy = float(site.run("accuracy", "export.safetensors", program="fashion_model"))
    print(f"{accuracy=}")
    assert accuracy > 75
