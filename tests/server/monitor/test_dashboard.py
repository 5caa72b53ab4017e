"""The dashboard in headless Chromium. Screenshots go to build/screenshots."""

import numpy as np
import pytest
from browser import open_chromium
from clients import deliver, join
from harness import BUILD, WITH_MONITOR, wait_for
from selenium.webdriver.common.by import By
from submitting import folder_of, submit

import fedpress

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser():
    with open_chromium() as chrome:
        yield chrome


def text_of(browser, selector):
    return browser.execute_script("return document.querySelector(arguments[0]).innerText", selector)


def rows_of(browser, table):
    return [line.split("\t") for line in text_of(browser, f"#{table}").splitlines()[1:]]


def charts_of(browser):
    """The points of each line, by its chart's title and its own label."""
    return browser.execute_script("""
        return Object.fromEntries(Object.values(Chart.instances).map((chart) => [
            chart.canvas.closest("section").querySelector("h2").textContent,
            Object.fromEntries(chart.data.datasets.map((line) => [line.label, line.data]))]))""")


def check_layout(browser, name):
    (BUILD / "screenshots").mkdir(exist_ok=True)
    for label, width in {"wide": 1280, "narrow": 380}.items():

        def resize(height, width=width):
            screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
            browser.execute_async_script("setTimeout(arguments[0], 200)")

        resize(400)
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        resize(browser.execute_script("return document.documentElement.scrollHeight"))
        browser.save_screenshot(BUILD / f"screenshots/{name}-{label}.png")
    assert browser.get_log("browser") == []


def test_a_new_job_says_what_it_waits_for_and_when_its_server_is_gone(site, browser):
    server = site.serve_plainly(None, "clients_per_round = 3", flags=WITH_MONITOR)
    browser.get(server.monitor)
    wait_for(lambda: text_of(browser, "#headline") == "0 of 20 rounds")
    assert text_of(browser, "#wait").startswith("Round 1 is waiting for 3 more updates")
    assert text_of(browser, "#clients-note") == "No client is connected."
    check_layout(browser, "empty")

    site.run("pause", "job.toml")
    wait_for(lambda: text_of(browser, "#state") == "paused")
    server.kill()
    wait_for(lambda: "does not answer" in text_of(browser, "#trouble"))
    browser.get("about:blank")
    browser.get_log("browser")


def test_names_stay_text_and_layers_show_their_true_size_and_error(site, browser):
    values = np.random.default_rng(1).normal(size=50_000).astype(np.float32)
    model = {"w": values, MARKUP: np.ones(4, np.float16), "steps": np.array(1)}
    job = "clients_per_round = 2\n[compression]\ndownload = 'quant:bits=4'"
    server = site.serve_plainly(model, job, flags=WITH_MONITOR)
    marked = join(server, MARKUP)
    for client in [marked, join(server, "b")]:
        deliver(client, metrics={MARKUP: 2, "constructor": 3})
    task = marked.next_task()
    error = np.sum((task.weights["w"] - values) ** 2) / np.sum(values**2)
    for _ in range(2):
        with pytest.raises(fedpress.Error):
            join(server, "<b>old", codecs=["none"]).next_task()

    browser.get(server.monitor)
    wait_for(lambda: rows_of(browser, "clients"))
    assert [row[:2] for row in rows_of(browser, "clients")] == [[MARKUP, "training"], ["b", "away"]]
    [[_, who, why]] = rows_of(browser, "refusals")
    assert who == "<b>old"
    assert "quant" in why
    assert why.endswith("(2 times)")
    assert charts_of(browser)[MARKUP] == {"training": [{"x": 1, "y": 2}]}
    layers = {name: cells for name, *cells in rows_of(browser, "layers")}
    assert set(layers) == set(model)
    *_, codec, size, shown_error, upload_codec, _ = layers["w"]
    assert (codec, size, upload_codec) == ("quant:bits=4", "25.1 kB", "quant")
    assert float(shown_error) == pytest.approx(error, rel=0.05)
    assert browser.find_elements("css selector", "img, b") == []
    check_layout(browser, "names")
    browser.get("about:blank")


def test_under_a_budget_a_chart_shows_what_got_through(site, browser):
    job = "[compression]\nbudget_bits = 0.5"
    server = site.serve_plainly({"w": np.zeros((200, 300), np.float32)}, job, flags=WITH_MONITOR)
    with join(server) as client:
        for noise in np.random.default_rng(3).normal(size=(3, 200, 300)):
            deliver(client, noise)
    history = [site.round(number) for number in (1, 2, 3)]

    browser.get(server.monitor)
    wait_for(lambda: text_of(browser, "#headline") == "3 of 20 rounds")
    chart = charts_of(browser)["What got through the budget"]
    for label, key in {"updates": "sent_share", "patches": "patch_sent_share"}.items():
        assert chart[label] == [{"x": entry["round"], "y": entry[key]} for entry in history]
        assert all(0 < point["y"] < 1 for point in chart[label])
    check_layout(browser, "budget")
    browser.get("about:blank")


def test_a_thousand_rounds(site, browser):
    job = "rounds = 1200\n[evaluation]\nevery = 50\nclients = 1\nbest = 'accuracy'\ngoal = 'max'"
    job += "\n[compression]\npatch = 'entropy:bits=1'"
    server = site.serve_plainly({"w": np.zeros(4000, np.float32)}, job, flags=WITH_MONITOR)
    random = np.random.default_rng(2)
    goal = random.normal(size=4000)
    with join(server, kinds=["train", "evaluate"]) as client:
        while (task := client.next_task()).round <= 1000:
            gap = goal - task.weights["w"]
            if task.kind == "evaluate":
                task.submit(examples=1, metrics={"accuracy": np.mean(np.abs(gap) < 0.1)})
            else:
                trained = task.weights["w"] + 0.004 * gap + random.normal(0, 0.003, 4000)
                task.submit({"w": trained}, examples=1, metrics={"loss": np.mean(gap**2)})

        browser.get(server.monitor)
        wait_for(lambda: text_of(browser, "#headline") == "1,000 of 1,200 rounds")
        history, charts = site.status()["history"], charts_of(browser)
        losses = [{"x": entry["round"], "y": entry["metrics"]["loss"]} for entry in history]
        assert charts["loss"] == {"training": losses}
        assert [point["x"] for point in charts["accuracy"]["evaluation"]] == [*range(50, 1001, 50)]
        moved, plain = (
            [
                entry[f"{kind}_up"]
                + entry[f"{kind}_down"]
                + entry.get("evaluation", {}).get(f"{kind}_down", 0)
                for entry in history
            ]
            for kind in ["bytes", "uncompressed_bytes"]
        )
        assert [point["y"] for point in charts["Traffic in each round"]["sent"]] == moved
        assert f"{100 - 100 * sum(moved) / sum(plain):.1f}%" in text_of(browser, "#figures")
        check_layout(browser, "thousand")
    browser.get("about:blank")


@pytest.mark.fleet
def test_each_job_has_a_page_and_its_clients_can_be_searched_and_paged(site, browser):
    site.run("init", ".", "--model", "model.safetensors")
    site.write_job(job="[tls]\nadmins = ['admin']")
    secured = site.serve(*WITH_MONITOR)
    browser.get(secured.monitor)
    wait_for(lambda: rows_of(browser, "certificates"))
    assert {row[0]: row[3] for row in rows_of(browser, "certificates")}["server"] == "1,824 days"
    browser.get("about:blank")
    secured.kill()
    secured.wait()

    server = site.serve_plainly(None, flags=WITH_MONITOR)
    submit(site, "side", f"name = '{MARKUP}'\nclients_per_round = 300")
    submit(site, "broken")
    names = [f"device-{number:03}" for number in range(205)] + ["Zoë"]
    clients = [join(server, name, job=MARKUP) for name in names]
    tasks = [client.next_task(timeout=60) for client in clients]
    browser.get(server.monitor)
    wait_for(lambda: len(browser.find_elements(By.CSS_SELECTOR, "nav a")) == 3)
    browser.find_element(By.PARTIAL_LINK_TEXT, MARKUP).click()
    wait_for(lambda: len(rows_of(browser, "clients")) == 200)
    first_page = [row[0] for row in rows_of(browser, "clients")]
    check_layout(browser, "jobs")
    browser.find_element(By.ID, "later").click()
    wait_for(lambda: text_of(browser, "#page") == "2 of 2")
    assert first_page + [row[0] for row in rows_of(browser, "clients")] == sorted(names)
    browser.find_element(By.ID, "search").send_keys("ZOË")
    wait_for(lambda: [row[0] for row in rows_of(browser, "clients")] == ["Zoë"])
    assert text_of(browser, "#clients-note") == f"{len(tasks)} training. 1 found."

    (folder_of(site, "broken") / "model.safetensors").unlink()
    site.run("stop", "job.toml", "--job=broken", code=1)
    browser.get(f"{server.monitor}/?job=broken")
    wait_for(lambda: text_of(browser, "#headline") == "broken has failed")
    assert "model.safetensors" in text_of(browser, "#wait")
    check_layout(browser, "failed")
    browser.get("about:blank")
