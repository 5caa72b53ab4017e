import re
import socket

import numpy as np
import pytest
from clients import deliver, join
from harness import (
    ROOT,
    SERVERS,
    WITH_MONITOR,
    ask_prometheus,
    call,
    fetch,
    free_port,
    scrape,
    wait_for,
)

import fedpress

MODEL = {"w": np.linspace(0, 1, 5000, dtype=np.float32)}


def test_the_metrics_agree_with_the_history_and_do_not_grow_with_clients(site):
    job = "rounds = 5\nclients_per_round = 2\n[selection.require]\napp = '1'"
    server = site.serve_plainly(MODEL, job, flags=WITH_MONITOR)
    names = set(scrape(server.monitor))
    first = join(server, "a", attributes={"app": "1"})
    second = join(server, "b", codecs=["none"], attributes={"app": "1"})
    for client in [first, second] * 2:
        deliver(client, 0.5, metrics={"loss": 1})
    site.round(2)
    history = site.status()["history"]

    metrics = wait_for(lambda: (m := scrape(server.monitor))["fedpress_round"] == 2 and m)
    assert metrics['fedpress_rounds_total{outcome="ok"}'] == 2
    assert metrics['fedpress_phase_duration_seconds_count{phase="aggregating"}'] == 2
    for direction in ["up", "down"]:
        quant, plain = (
            metrics[f'fedpress_bytes_total{{codec="{codec}",direction="{direction}"}}']
            for codec in ["quant", "none"]
        )
        assert quant + plain == sum(entry[f"bytes_{direction}"] for entry in history)
        assert plain / quant == pytest.approx(4, rel=0.02)

    deliver(first)
    task = second.next_task()
    for number in range(20):
        with pytest.raises(fedpress.Error, match="takes only"):
            join(server, f"old-{number}").next_task()
    metrics = scrape(server.monitor)
    assert metrics['fedpress_refusals_total{reason="ineligible"}'] == 20
    assert metrics['fedpress_clients{state="training"}'] == 1
    assert metrics['fedpress_clients{state="delivered"}'] == 1
    [update] = site.folder.glob("state/*/spool-*/*.update")
    assert metrics["fedpress_spool_bytes"] == update.stat().st_size
    assert set(metrics) == names
    task.give_back()

    text = fetch(f"{server.monitor}/metrics")[1]
    assert call(SERVERS / "promtool", "check", "metrics", input=text) == ""


def test_the_docs_list_every_metric(site):
    server = site.serve_plainly(None, flags=WITH_MONITOR)
    served = re.findall(r"# TYPE (\w+)", fetch(f"{server.monitor}/metrics")[1])
    page = (ROOT / "docs/guides/monitoring.md").read_text()
    assert set(served) == set(re.findall(r"`(fedpress_\w+)", page))


def test_a_real_prometheus_scrapes_the_server(site):
    server = site.serve_plainly(MODEL, flags=WITH_MONITOR)
    deliver(join(server))
    settings = (ROOT / "docker/prometheus.yaml").read_text()
    target = server.monitor.removeprefix("http://")
    (site.folder / "prometheus.yaml").write_text(settings.replace("server:7879", target))
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=series"]
    site.start(*flags, f"--web.listen-address={address}", program=SERVERS / "prometheus")
    wait_for(lambda: ask_prometheus(f"http://{address}", "sum(fedpress_rounds_total)") == 1)


def test_probes(site):
    server = site.serve_plainly(None, flags=WITH_MONITOR)
    address = server.monitor.removeprefix("http://")
    host, port = address.split(":")
    silent = [socket.create_connection((host, int(port))) for _ in range(12)]
    assert fetch(f"{server.monitor}/healthz") == fetch(f"{server.monitor}/readyz") == (200, "ok\n")
    site.run("health", address, "--ready")
    site.run("health", env={"FEDPRESS_SERVER__MONITOR": f"0.0.0.0:{port}"})
    assert fetch(f"{server.monitor}/dashboard/data", Host="rebound.example:80")[0] == 403
    for connection in silent:
        connection.close()
    server.terminate()
    assert server.wait(10) == 0
    assert "no server answers" in site.run("health", address, code=1)
