import signal
from contextlib import suppress

import httpx
import pytest
from clients import deliver
from enrolling import enrol, fields_of, name_in
from etcd import Etcd
from harness import both_doors, free_port, wait_for


@pytest.mark.parametrize("door", ["https", pytest.param("grpc", marks=pytest.mark.fleet)])
def test_a_relay_passes_enrolments_on_and_knows_what_they_grant(site, make_fleet):
    fleet = make_fleet(tls={"relays": ["r"]}, selection={"require_verified": {"region": "eu"}})
    fleet.invite()
    fleet.serve().enroll("r", "--relay=127.0.0.1", via=fleet.grpc)
    relay = site.start_relay("r.toml", "--set=enrolment.max_per_address=100")
    invitation = fleet.invite("--attribute=region=eu", via=relay.address)
    with fleet.device(invitation, "a") as device:
        assert deliver(device, 3).accepted
        assert site.model_after(1)["w"][0] == 3
    assert f"enrolled {name_in(fleet.certificate_in('a'))}" in fleet.server.log()
    fleet.assert_refused(invitation, "b", "is used up")
    plain = fleet.invite(via=relay.address)
    fleet.assert_refused(plain, "c", "has been granted none", "permission_denied")


@pytest.mark.fleet
@both_doors
def test_a_relay_follows_its_root_in_turning_enrolment_on_and_in_revoking(site, make_fleet):
    fleet = make_fleet(tls={"relays": ["r"]}).serve()
    fleet.enroll("r", "--relay=127.0.0.1", via=fleet.grpc)
    relay = site.start_relay("r.toml", listen=f"127.0.0.1:{free_port()}")
    invitation = fleet.invite(via=relay.address)
    wait_for(lambda: relay.log().count("listening on") == 2)
    fleet.visit(invitation, "a")
    site.run("revoke", "job.toml", "--invitation", invitation, "--with-devices")
    wait_for(lambda: "now has 2 revocations" in relay.log())
    fleet.assert_refused(invitation, "a", "is revoked")


@pytest.mark.fleet
@both_doors
@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGSTOP])
def test_the_next_leader_knows_every_use_and_the_last_grants_no_more(site, make_fleet, ending):
    fleet = make_fleet(cluster={"etcd": Etcd(site).addresses, "lease": "3s"})
    grpc, https = (f"127.0.0.1:{free_port()}" for _ in range(2))
    second = grpc if site.door == "grpc" else f"https://{https}"
    invitation = fleet.invite("--uses", 2, via=f"{fleet.dialled},{second}")
    leader = fleet.serve().server
    standby = site.start(
        "serve", "job.toml", f"--set=server.listen={grpc}", f"--set=server.https={https}"
    )
    wait_for(lambda: "standing by: the leader is" in standby.log())
    name = name_in(fleet.visit(invitation, "a"))
    http, text = fleet.http(), fields_of(invitation)["invitation"]
    leader.send_signal(ending)
    site.listening(standby)
    http_of_next = fleet.http(base_url=f"https://{https}")
    assert enrol(http_of_next, invitation=text).status_code == 200

    leader.send_signal(signal.SIGCONT)  # By what it remembers, a use is left.
    with suppress(httpx.TransportError):
        assert enrol(http, invitation=text).status_code == 503
    fleet.assert_refused(invitation, "b", "is used up")
    (site.folder / "a/identity/certificate.toml").unlink()
    assert deliver(fleet.device(invitation, "a")).accepted
    assert site.round(1)["participants"][0]["name"] == name
