"""Each package trains against the real server: alone, through a kill, and with the rest."""

import tomllib
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import numpy as np
import pytest
import tomli_w
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from devices import CROSS, QUICK, each, tasks_in
from harness import train_together, wait_for
from proxy import DOWN, UP

pytestmark = pytest.mark.edge

DEFAULT_CODECS = {"download": ["quant:block=auto", "none"], "upload": ["quant:zero=exact", "none"]}
FROZEN = [{"match": "base", "role": "frozen"}]
DAY = timedelta(days=1)
STATE = "Zustand ü 状態"


def model(size=70_000):
    random = np.random.default_rng(0)
    return {
        "base": random.normal(size=3000).astype(np.float32),
        "bias-é😀": np.zeros(5, np.float32),
        "count": np.array(7),
        "w": random.normal(size=(2, size // 2)).astype(np.float32) / 8,
    }


def step_for(values):
    """What a probe adds for each unit of its STEP."""
    return ((np.arange(values.size) % 13 - 6) / 1024).astype(np.float32).reshape(values.shape)


def fnv_hash(weights):
    value = 2166136261
    for byte in b"".join(weights[name].tobytes() for name in sorted(weights)):
        value = (value ^ byte) * 16777619 & 0xFFFFFFFF
    return value


def finish(probe, code=0):
    assert probe.wait(120) == code, probe.log()
    assert "warning" not in probe.log().lower()
    return tasks_in(probe.log())


@pytest.mark.parametrize("door", ["https"])
@each("linux-x86_64", "jvm", "node", *CROSS)
def test_the_example_finds_its_line(site, device):
    train_together(site, [device.example], device.environment)


@each(*QUICK, *CROSS)
@pytest.mark.parametrize(
    "codecs", [DEFAULT_CODECS, {"upload": "entropy:bits=1", "patch": "fp16"}, {"budget_bits": 0.5}]
)
def test_an_app_that_dies_in_a_task_ends_in_the_model_of_one_that_does_not(
    site, open_door, device, codecs
):
    door = open_door(model(), job={"rounds": 4}, compression=codecs, layer=FROZEN)
    credentials = door.enroll("a")
    first_run = finish(device.start_probe(site, credentials, STATE, round_to_die_in=3), code=3)
    second_run = finish(device.start_probe(site, credentials, STATE))
    assert [task[:2] for task in first_run] == [(1, 0), (2, 0), (3, 0)]
    assert second_run[0] == (3, 1, 0, first_run[2][3])
    trained = site.model_after(4)

    door.kill()
    door.serve("--set", "server.state_dir=again")
    with door.client_of(credentials) as client:  # It has no folder, and so works in memory.
        for task in client:
            weights = task.weights
            for name in ("w", "bias-é😀"):
                weights[name] += step_for(weights[name])
            task.submit(weights, examples=1)
    expected = site.export("--set", "server.state_dir=again")
    assert all(np.array_equal(trained[name], expected[name]) for name in expected)
    assert not np.array_equal(trained["w"], door.model["w"])


@each(*QUICK, *CROSS)
@pytest.mark.parametrize("direction", [DOWN, UP])
def test_an_app_that_dies_in_a_transfer_goes_on_with_it(site, open_door, device, direction):
    size = 6_000_000
    door = open_door(model(size // 4), job={"rounds": 1}, layer=FROZEN)
    link = door.meter()
    credentials = door.enroll("a", via=link.server)
    link.hold = lambda way: way == direction and link.moved[way] > 0.7 * size
    probe = device.start_probe(site, credentials, STATE)
    wait_for(lambda: link.hold(direction), 120)
    probe.kill()
    link.cut()
    moved = link.moved[direction]
    link.hold = lambda way: False
    finish(device.start_probe(site, credentials, STATE))
    assert link.moved[direction] - moved < 0.7 * size
    w = door.model["w"]
    assert site.model_after(1)["w"] == pytest.approx(w + step_for(w), abs=1e-6)


@each(*QUICK, *CROSS)
def test_an_upload_goes_on_each_time_that_a_full_link_has_room(site, open_door, device):
    door = open_door(model(1_500_000), job={"rounds": 1}, layer=FROZEN)
    link = door.meter()
    link.bytes_per_second = 2_000_000
    finish(device.start_probe(site, door.enroll("a", via=link.server), STATE))
    w = door.model["w"]
    assert site.model_after(1)["w"] == pytest.approx(w + step_for(w), abs=1e-6)


@pytest.mark.cross
@pytest.mark.parametrize("direction", [DOWN, UP])
def test_all_targets_leave_a_link_that_falls_silent(site, open_door, device_named, direction):
    """They share the minute that it takes to notice."""
    devices = {name: device_named(name) for name in [*QUICK, *CROSS]}
    job = {"rounds": 1, "clients_per_round": len(devices)}
    door = open_door(model(1_500_000), job=job, layer=FROZEN)
    probes = []
    for name, device in devices.items():
        link = door.meter()
        link.hold = lambda way, link=link: way == direction and link.moved[way] > 3_000_000
        probes.append(device.start_probe(site, door.enroll(name, via=link.server), name))
        wait_for(lambda link=link: link.hold(direction), 120)
        link.freeze()
        link.hold = lambda way: False
    for probe in probes:
        assert probe.wait(120) == 0, probe.log()
        assert "the server is unavailable" in probe.log()
    w = door.model["w"]
    assert site.model_after(1)["w"] == pytest.approx(w + step_for(w), abs=1e-6)


@each(*QUICK, *CROSS)
def test_a_state_folder_is_for_one_client_at_a_time(site, open_door, device, name):
    door = open_door(model(), job={"clients_per_round": 2}, layer=FROZEN)
    credentials = door.enroll("a")
    first = device.start_probe(site, credentials, STATE)
    wait_for(lambda: tasks_in(first.log()), 120)
    if name == "chromium":
        device.driver.switch_to.new_window("tab")
    second = device.start_probe(site, credentials, STATE)
    assert second.wait(60) == 1
    assert "another client is using" in second.log()
    if name == "chromium":
        device.driver.close()
        device.driver.switch_to.window(device.driver.window_handles[0])
    first.kill()


@each("linux-x86_64", "jvm", "node", *CROSS)
def test_a_server_of_another_authority_is_refused(site, open_door, device):
    door = open_door()
    credentials = door.enroll("a")
    door.kill()
    (site.folder / "other").mkdir()
    site.run("init", "other", "--model", "model.safetensors")
    door.serve(
        *[
            f"--set=tls.{key}=other/tls/server.{end}"
            for key, end in [("certificate", "crt"), ("key", "key")]
        ],
        "--set=tls.server_ca=other/tls/ca.crt",
    )
    probe = device.start_probe(site, credentials, "")
    assert probe.wait(60) == 1
    assert "cert" in probe.log().lower()
    assert site.status()["round"] == 0


@each("chromium")
@pytest.mark.parametrize("quota", [600_000, 1_300_000], ids=["in the download", "in the update"])
def test_a_page_whose_quota_is_spent_works_in_memory(site, open_door, device, quota):
    door = open_door(model(1_000_000), job={"rounds": 2}, compression=DEFAULT_CODECS, layer=FROZEN)
    origin = {"origin": device.url.removesuffix("/probe.html")}
    device.driver.get(device.url)
    device.driver.execute_cdp_cmd("Storage.clearDataForOrigin", origin | {"storageTypes": "all"})
    device.driver.execute_cdp_cmd("Storage.overrideQuotaForOrigin", origin | {"quotaSize": quota})
    try:
        probe = device.start_probe(site, door.enroll("a"), STATE)
        assert probe.wait(120) == 0, probe.log()
    finally:
        device.driver.execute_cdp_cmd("Storage.overrideQuotaForOrigin", origin)
    assert "will not survive a restart" in probe.log()
    w = door.model["w"]
    assert site.model_after(2)["w"] == pytest.approx(w + 2 * step_for(w), abs=1e-4)


@each("linux-x86_64")
def test_the_servers_authority_may_be_of_a_kind_that_only_the_http_client_knows(
    site, open_door, device
):
    door = open_door(model(), job={"rounds": 1}, layer=FROZEN)
    credentials = door.enroll("a")
    key = ed25519.Ed25519PrivateKey.generate()
    name = x509.Name.from_rfc4514_string("CN=edwards")
    now = datetime.now(UTC)
    root = x509.CertificateBuilder(name, name, key.public_key(), 1, now - DAY, now + DAY)
    root = root.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
    )
    pem = root.sign(key, None).public_bytes(Encoding.PEM)
    (site.folder / "edwards.crt").write_bytes(pem)
    (site.folder / "edwards.key").write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    door.kill()
    door.serve(
        *[
            f"--set=tls.{setting}"
            for setting in ("certificate=edwards.crt", "key=edwards.key", "server_ca=edwards.crt")
        ]
    )
    credentials.write_text(
        tomli_w.dumps(tomllib.loads(credentials.read_text()) | {"ca": pem.decode()})
    )
    assert len(finish(device.start_probe(site, credentials, ""))) == 1


@each("linux-x86_64", "node")
def test_a_client_masks_with_no_peer_of_another_authority(site, open_door, device):
    privacy = {"secure_aggregation": True}
    door = open_door(model(), job={"clients_per_round": 3}, privacy=privacy, layer=FROZEN)
    (site.folder / "other").mkdir()
    site.run("init", "other", "--model", "model.safetensors")
    wary = door.enroll("wary")
    fields = tomllib.loads(wary.read_text())
    fields["peer_ca"] = (site.folder / "other/tls/ca.crt").read_text()
    wary.write_text(tomli_w.dumps(fields))
    probes = [device.start_probe(site, file, "") for file in (wary, *map(door.enroll, "ab"))]
    assert probes[0].wait(60) == 1
    assert "is no client of an authority in peer_ca" in probes[0].log()
    assert site.status()["round"] == 0


@pytest.mark.parametrize(
    "names", [QUICK, pytest.param([*QUICK, *CROSS], marks=pytest.mark.cross)], ids=["quick", "all"]
)
@pytest.mark.parametrize("secure", [False, True], ids=["plain", "secure"])
def test_all_targets_share_each_round_with_a_grpc_client(
    site, open_door, device_named, names, secure
):
    devices = [device_named(name) for name in names]
    door = open_door(
        model(),
        job={"rounds": 3, "clients_per_round": len(names) + 1},
        compression={"download": "quant:block=64", "upload": DEFAULT_CODECS["upload"]},
        privacy={"secure_aggregation": True, "bits": 16, "range": 0.5} if secure else {},
        layer=FROZEN,
    )
    probes = [
        device.start_probe(site, door.enroll(name), name, step=number + 1)
        for number, (name, device) in enumerate(zip(names, devices, strict=True))
    ]
    handed = []
    for task in door.client("python", via=door.grpc):
        handed.append(task.weights)
        assert task.submit(task.weights, examples=1, timeout=120).accepted
    hashes = list(map(fnv_hash, handed))
    assert len(set(hashes)) == 3
    for probe in probes:
        assert [task[3] for task in finish(probe)] == hashes

    mean_step = len(names) / 2  # Of 0, 1, 2 and so on.
    trained = site.model_after(3)
    for name in ("w", "bias-é😀"):
        first = door.model[name]
        assert trained[name] == pytest.approx(first + 3 * mean_step * step_for(first), abs=5e-4)
