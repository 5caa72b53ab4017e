import re
import time
from datetime import UTC, datetime

import pytest
from clients import Crowd, deliver
from enrolling import enrol, fields_of, name_in, new_key
from harness import both_doors

import fedpress


def sleep_past_expiry(certificate, more=1.1):
    time.sleep(max(0, (certificate.not_valid_after_utc - datetime.now(UTC)).total_seconds() + more))


def shift_clock(site, state, seconds):
    """As if the device's clock had been set back by so much since it got its certificate."""
    file = site.folder / state / "identity/certificate.toml"
    obtained = fields_of(file)["obtained_at"]
    file.write_text(file.read_text().replace(f"= {obtained}", f"= {obtained + seconds}", 1))


@both_doors
def test_a_certificate_is_renewed_after_half_its_life_and_keeps_its_grant(site, make_fleet):
    fleet = make_fleet(selection={"require_verified": {"region": "eu"}})
    invitation = fleet.invite("--attribute=region=eu")
    first = fleet.serve().visit(invitation, "a")
    shift_clock(site, "a", -3 * 86400)
    assert fleet.visit(invitation, "a") == first
    shift_clock(site, "a", -2 * 86400)
    second = fleet.visit(invitation, "a")
    assert second != first
    assert (second.subject, second.public_key()) == (first.subject, first.public_key())
    assert re.findall(r"(enrolled|renewed) device:", fleet.server.log()) == ["enrolled", "renewed"]


def test_a_certificate_is_renewed_only_for_the_holder_of_its_key(site, make_fleet):
    fleet = make_fleet()
    invitation = fields_of(fleet.invite())["invitation"]
    http, key = fleet.serve().http(), new_key()
    enrolled = enrol(http, key, invitation=invitation).json()
    assert enrol(http, key, certificate=enrolled["certificate"]).json()["name"] == enrolled["name"]
    for certificate in (
        enrolled["certificate"],
        "junk",
        fields_of(fleet.enroll("a"))["certificate"],
    ):
        assert list(enrol(http, certificate=certificate).json()) == ["mustEnrol"]


@pytest.mark.parametrize("door", ["grpc", pytest.param("https", marks=pytest.mark.fleet)])
def test_a_device_that_slept_past_its_expiry_renews_whatever_its_clock_says(site, make_fleet):
    fleet = make_fleet(enrolment={"certificate_lifetime": "2s"})
    invitation = fleet.invite("--uses", 2)
    fleet.serve()
    certificates = {state: fleet.visit(invitation, state) for state in ("right", "behind")}
    shift_clock(site, "behind", 86400)
    sleep_past_expiry(certificates["behind"])
    for state, old in certificates.items():
        assert fleet.visit(invitation, state).not_valid_after_utc > old.not_valid_after_utc
    assert fleet.server.log().count("enrolled device:") == 2


@pytest.mark.fleet
@both_doors
def test_past_the_grace_it_needs_a_valid_invitation_and_keeps_its_name_and_update(site, make_fleet):
    fleet = make_fleet(enrolment={"certificate_lifetime": "2s", "renewal_grace": "0s"})
    brief, lasting = fleet.invite("--days", 6 / 86400), fleet.invite()
    over = time.monotonic() + 6
    fleet.serve()
    other = fleet.visit(lasting, "b")
    with fleet.device(brief, "a") as device:
        task = device.next_task(timeout=60)
        trained = {"w": task.fetch()["w"] + 5}
        fleet.kill()
        with pytest.raises(fedpress.Error):
            task.submit(trained, examples=1, timeout=0.5)
    name = name_in(fleet.certificate_in("a"))
    time.sleep(max(0, over - time.monotonic()))
    sleep_past_expiry(fleet.certificate_in("a"))
    fleet.serve().assert_refused(
        brief, "a", "too long ago to be renewed, and invitation .* expired"
    )
    fleet.visit(fleet.invite(), "a")
    assert site.model_after(1)["w"][0] == 5
    assert site.round(1)["participants"][0]["name"] == name
    assert name_in(fleet.visit(lasting, "b")) == name_in(other)  # Its use is still its own.


@pytest.mark.fleet
@both_doors
@pytest.mark.parametrize("secure", [False, True], ids=["plain", "secure"])
def test_rounds_that_outlast_the_certificates_lose_no_update(site, make_fleet, secure):
    fleet = make_fleet(
        enrolment={"certificate_lifetime": "4s"},
        job={"clients_per_round": 3, "task_lease": "2s"},
        privacy={"secure_aggregation": True, "range": 8.0} if secure else {},
    )
    invitation = fleet.invite("--uses", 3)
    fleet.serve()
    devices = [fleet.device(invitation, name) for name in "abc"]

    def train_slowly(device):
        task = device.next_task(timeout=60)
        time.sleep(9)
        return task.submit({"w": task.weights["w"] + 6}, examples=1, timeout=60)

    with Crowd() as crowd:
        receipts = [crowd.deliver(devices[0], 1), crowd.deliver(devices[1], 2)]
        receipts.append(crowd.start(train_slowly, devices[2]))
        assert all(receipt.result().accepted for receipt in receipts)
    assert site.model_after(1)["w"] == pytest.approx([3] * 4, abs=0.1)
    assert fleet.server.log().count("renewed device:") >= 3


@pytest.mark.fleet
@both_doors
def test_a_renewal_that_fails_early_holds_nothing_up(site, make_fleet, caplog):
    fleet = make_fleet()
    invitation = fleet.invite()
    first = fleet.serve().visit(invitation, "a")
    fleet.kill()
    (site.folder / "tls/enrolment.crt").unlink()
    fleet.serve()
    shift_clock(site, "a", -5 * 86400)
    assert deliver(fleet.device(invitation, "a")).accepted
    assert fleet.certificate_in("a") == first
    assert caplog.text.count("still valid, but could not be renewed") == 1
