import json

import pytest
from harness import WITH_MONITOR, both_doors, fetch, scrape, wait_for
from pki import Party

import fedpress


@both_doors
def test_the_monitor_says_when_certificates_expire_and_why_clients_are_refused(site):
    site.run("init", ".", "--model", "model.safetensors")
    site.write_job()
    server = site.serve(*WITH_MONITOR)
    authority, own = (Party.read(site.folder / f"tls/{stem}") for stem in ["ca", "server"])
    expiries = [value for name, value in scrape(server.monitor).items() if "expiry" in name]
    assert sorted(expiries) == [
        each.x509.not_valid_after_utc.timestamp() for each in [own, authority]
    ]

    site.run("enroll", "job.toml", "b", "-o", "b.toml", "--server", server.address)
    site.run("revoke", "job.toml", "b")
    with pytest.raises(fedpress.Error, match="revoked"):
        fedpress.Client(site.folder / "b.toml").next_task(timeout=30)
    for party in [Party("CN=old", authority, days=(-9, -2)), Party("CN=stranger")]:
        pems = {"ca": authority.certificate, "certificate": party.certificate, "key": party.key}
        with pytest.raises(fedpress.Error):
            fedpress.Client(server=server.address, **pems).next_task(timeout=30)

    def counts():
        series = 'fedpress_identity_refusals_total{{cause="{}"}}'.format
        return [scrape(server.monitor)[series(cause)] for cause in ["expired", "revoked", "other"]]

    wait_for(lambda: all(counts()), seconds=10)
    shown = json.loads(fetch(f"{server.monitor}/dashboard/data")[1])
    assert any("expired" in refusal["why"] for refusal in shown["refusals"])
