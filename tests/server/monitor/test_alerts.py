"""The shipped alert rules, run by promtool on the series of a real server."""

import json
import re

import numpy as np
from harness import ROOT, SERVERS, WITH_MONITOR, call, scrape
from submitting import submit

RULES = ROOT / "docker/alerts.yaml"
SIDE = 'job_name="side"'
# For each alert, the series that differ from a healthy server's. A value lasts a minute.
TROUBLES = {
    "NoLeader": {"fedpress_leader": "0x90"},
    "JobFailed": {f'fedpress_job_state{{{SIDE},state="failed"}}': "1x90"},
    "JobStalled": {f"fedpress_round{{{SIDE}}}": "7x90"},
    "RoundsFailing": {'fedpress_rounds_total{outcome="failed"}': "0+1x90"},
    "DiskTrouble": {f'fedpress_refusals_total{{reason="disk",{SIDE}}}': "0+1x90"},
    "ClientsRefused": {'fedpress_refusals_total{reason="unauthenticated"}': "0+100x90"},
    "CertificateExpiring": {"fedpress_certificate_expiry_timestamp_seconds": f"{29 * 86400}x90"},
    "ReloadFailed": {"fedpress_reload_failed": "1x90"},
}


def test_each_alert_fires_for_its_own_trouble_and_none_for_a_healthy_or_paused_job(site):
    site.run("init", ".", "--model", "model.safetensors")
    site.write_job(job="[tls]\nadmins = ['admin']")
    server = site.serve(*WITH_MONITOR)
    submit(site, "side", model={"w": np.zeros(1)})
    healthy = {name: f"{value:.0f}x90" for name, value in scrape(server.monitor).items()}
    healthy = {name: value for name, value in healthy.items() if "inf" not in value}
    healthy |= {"fedpress_round": "0+1x90", f"fedpress_round{{{SIDE}}}": "0+1x90"}

    def case(changes, expected):
        series = dict(healthy)
        for start, values in changes.items():
            names = [name for name in healthy if name == start or name.startswith(start + "{")]
            assert names, f"the server has no {start}"
            series |= dict.fromkeys(names, values)
        samples = [{"labels": f'{{alertname="Fedpress{name}"}}', "value": 1} for name in expected]
        firing = 'group by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": value} for name, value in series.items()],
            "promql_expr_test": [{"expr": firing, "eval_time": "80m", "exp_samples": samples}],
        }

    paused = TROUBLES["JobStalled"] | {f"fedpress_paused{{{SIDE}}}": "1x90"}
    cases = [case({}, []), case(paused, [])]
    cases.append(case({}, ["NoLeader"]) | {"input_series": []})
    cases += [case(changes, [name]) for name, changes in TROUBLES.items()]
    tests = site.folder / "tests.yaml"
    tests.write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}, ensure_ascii=False))
    call(SERVERS / "promtool", "check", "rules", RULES)
    call(SERVERS / "promtool", "test", "rules", tests)
    for text in [RULES.read_text(), (ROOT / "docs/guides/operating.md").read_text()]:
        assert re.findall(r"Fedpress(\w+)", text) == list(TROUBLES)
