import os
import re
import shutil
import signal
import socket
import time
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
from clients import deliver, join
from etcd import Etcd
from faulty_disk import FaultyDisk
from harness import (
    BUILD,
    WITH_MONITOR,
    both_doors,
    both_doors_slow,
    fetch,
    free_port,
    scrape,
    wait_for,
)
from namespaces import AS_ROOT, UNSHARE, needs_namespaces
from pki import Party
from safetensors.numpy import save_file

import fedpress


class Pair:
    """Two servers on one folder, of which the first leads. Clients dial both."""

    def __init__(self, site, cluster="", leaders_env=None, **etcd_options):
        self.site = site
        self.etcd = Etcd(site, **etcd_options)
        self.addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
        self.address = ",".join(map(site.plain_address, self.addresses))
        save_file({"w": np.zeros(4)}, site.folder / "model.safetensors")
        site.write_job(
            job=f"clients_per_round = 2\n[cluster]\netcd = {self.etcd.addresses}\n"
            f"lease = '3s'\n{cluster}",
            server=f"insecure = true\naddress = {self.addresses}",
        )
        self.leader = site.listening(self.start(0, leaders_env))
        self.standby = self.start(1)
        wait_for(lambda: "standing by: the leader is" in self.standby.log())

    def start(self, number, env=None):
        listen = self.site.listen_flags(self.addresses[number])
        return self.site.start("serve", "job.toml", *listen, *WITH_MONITOR, env=env)


def monitor_of(server):
    return server.log().split("the monitor is at ")[1].split("/\n")[0]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
@both_doors
def test_only_the_leader_is_ready_and_the_next_has_its_updates(site, ending):
    pair = Pair(site)
    assert fetch(f"{pair.leader.monitor}/readyz")[0] == 200
    assert fetch(f"{monitor_of(pair.standby)}/readyz")[0] == 503
    assert fetch(f"{monitor_of(pair.standby)}/healthz")[0] == 200
    assert scrape(pair.leader.monitor)["fedpress_leader"] == 1
    assert scrape(monitor_of(pair.standby)) == {"fedpress_leader": 0}
    first, second = join(pair, "a"), join(pair, "b")
    assert deliver(first, 2).accepted
    task = second.next_task()
    trained = {"w": task.weights["w"] + 4}
    pair.leader.send_signal(ending)
    assert task.submit(trained, examples=1).accepted
    assert site.model_after(1)["w"][0] == 3
    wait_for(lambda: fetch(f"{monitor_of(pair.standby)}/readyz")[0] == 200, seconds=4)
    site.run("pause", "job.toml")
    assert "another server" in site.run("serve", "job.toml", "--set=cluster.etcd=[]", code=1)


@both_doors_slow
def test_a_leader_that_wakes_after_its_lease_acknowledges_and_changes_nothing(site):
    pair = Pair(site)
    old = SimpleNamespace(address=pair.leader.address)
    assert deliver(join(pair, "a"), 2).accepted
    task = join(old, "stray").next_task()
    trained = {"w": task.weights["w"] + 1000}
    pair.leader.send_signal(signal.SIGSTOP)
    with pytest.raises(fedpress.Error, match="time"):  # It waits in the old leader's socket.
        task.submit(trained, examples=1, timeout=0.5)

    new = site.listening(pair.standby)
    assert deliver(join(new, "b"), 4).accepted
    assert deliver(join(new, "b"), 10).accepted
    site.round(1)
    newest = max(site.folder.glob("state/epoch-*"))
    before = {file: file.read_bytes() for file in newest.rglob("*") if file.is_file()}
    pair.leader.send_signal(signal.SIGCONT)
    with pytest.raises(fedpress.Error, match="time"):
        task.submit(trained, examples=1, timeout=2)
    wait_for(lambda: "standing by: the leader is" in pair.leader.log())
    assert {file: file.read_bytes() for file in before} == before

    # What it could still have written into its own epoch is never taken up, even by a third term.
    [update] = newest.glob("spool-*/*.update")
    stale = min(site.folder.glob("state/epoch-*")) / update.parent.name
    stale.mkdir()
    shutil.copy(update, stale / f"{'0' * 32}.update")
    new.kill()
    assert deliver(join(pair, "a"), 20).accepted
    assert [site.model_after(number)["w"][0] for number in [1, 2]] == [3, 18]


@pytest.mark.parametrize("keeps_its_data", [True, False])
@both_doors_slow
def test_without_etcd_nothing_is_acknowledged_or_committed_or_lost(site, keeps_its_data):
    pair = Pair(site)
    clients = [join(pair, name) for name in "ab"]
    for client in [*clients, clients[0]]:
        deliver(client, 2)
    task = clients[1].next_task()
    trained = {"w": task.weights["w"] + 4}
    pair.etcd.kill()
    with pytest.raises(fedpress.Error, match="time"):
        task.submit(trained, examples=1, timeout=1)
    wait_for(lambda: "lost its lease" in pair.leader.log())
    assert site.status()["round"] == 1
    if not keeps_its_data:
        shutil.rmtree(site.folder / "etcd-0")
    pair.etcd.start()
    assert task.submit(trained, examples=1).accepted
    assert site.model_after(2)["w"][0] == 5


def test_a_job_moves_between_one_server_and_several(site):
    pair = Pair(site)
    number = 0

    def run_round(server):
        nonlocal number
        number += 1
        for name in "ab":
            deliver(join(server, name), 1)
        assert site.model_after(number)["w"][0] == number
        server.terminate()
        server.wait()

    pair.standby.kill()
    run_round(pair.leader)
    run_round(site.serve("--set=cluster.etcd=[]"))
    run_round(site.serve())
    message = site.run("serve", "job.toml", "--set=server.state_dir=other", code=1)
    assert "each job a cluster.name of its own" in message


def test_etcd_with_three_members_and_tls(site):
    site.run("init", "etcd", "--model", "model.safetensors")
    site.run("enroll", "etcd/job.toml", "root", "-o", "etcd/root.toml")
    credentials = tomllib.loads((site.folder / "etcd/root.toml").read_text())
    settings = ""
    for key in ["ca", "certificate", "key"]:
        (site.folder / key).write_text(credentials[key])
        settings += f"etcd_{key} = '{key}'\n"
    pair = Pair(site, settings, members=3, tls=True)
    pair.etcd.members[0].kill()
    for name in "ab":
        assert deliver(join(pair, name), 1).accepted
    assert site.model_after(1)["w"][0] == 1
    assert "cluster.etcd_ca" in site.run(
        "serve", "job.toml", "--set=cluster.etcd_ca=absent", code=1
    )


def test_a_server_with_several_etcd_addresses_leads_soon_after_one_returns(site):
    etcd = Etcd(site)
    etcd.kill()
    save_file({"w": np.zeros(4)}, site.folder / "model.safetensors")
    addresses = [*etcd.addresses, f"127.0.0.1:{free_port()}"]
    site.write_job(job=f"[cluster]\netcd = {addresses}\nlease = '3s'", server="insecure = true")
    server = site.start("serve", "job.toml", *WITH_MONITOR)
    wait_for(lambda: f"etcd does not answer at {', '.join(addresses)}" in server.log())
    etcd.start()
    wait_for(lambda: "listening on" in server.log(), seconds=10)


@pytest.mark.parametrize(
    ("how", "cause"), [("hangs", "does not answer"), ("sync-fails", "fails: Input/output error")]
)
@both_doors_slow
def test_a_leader_whose_storage_stops_working_is_replaced_and_stands_by_later(site, how, cause):
    disk = FaultyDisk(site)
    pair = Pair(site, leaders_env=disk.environment())
    assert deliver(join(pair, "a"), 2).accepted
    task = join(pair, "b").next_task()
    trained = {"w": task.weights["w"] + 4}
    with disk.failing(how):
        # Over HTTPS, a client that is not sent away would leave by itself after 50 seconds.
        assert task.submit(trained, examples=1, timeout=40).accepted
        assert site.model_after(1)["w"][0] == 3
        assert f"the lease is not renewed: the storage of state {cause}" in pair.leader.log()
        assert fetch(f"{pair.leader.monitor}/healthz")[0] == 200
        assert fetch(f"{pair.leader.monitor}/readyz")[0] == 503
        assert scrape(pair.leader.monitor) == {"fedpress_leader": 0}
    pair.standby.terminate()
    for name in "ab":
        assert deliver(join(pair, name), 1).accepted
    assert site.model_after(2)["w"][0] == 4


def test_a_leader_whose_storage_is_slow_and_full_stays(site):
    disk = FaultyDisk(site)
    pair = Pair(site, leaders_env=disk.environment())
    with disk.failing("full"):
        for seconds in [5, 7.5]:  # Only a disk that has been slow before may take more than 6 s.
            with disk.failing("hangs"):
                time.sleep(seconds)
            time.sleep(0.5)
    assert "storage" not in pair.leader.log()
    assert "now the leader" not in pair.standby.log()
    assert deliver(join(pair), 1).accepted


def lone_server(site, etcd_addresses, settings=""):
    job = f"[cluster]\netcd = {etcd_addresses}\nlease = '3s'\n{settings}"
    site.write_job(job=job, server="insecure = true")
    return site.start("serve", "job.toml")


def write_identity(site, party):
    (site.folder / "own.key").write_text(party.key)
    (site.folder / "own.crt").write_text(party.certificate)


OWN_IDENTITY = "etcd_certificate = 'own.crt'\netcd_key = 'own.key'\n"
ETCD_CA = "etcd_ca = 'etcd/tls/ca.crt'\n"


@pytest.fixture
def etcd_authority(site):
    site.run("init", "etcd", "--model", "model.safetensors")
    return Party.read(site.folder / "etcd/tls/ca")


def test_renewed_certificates_for_etcd_need_no_restart(site, etcd_authority):
    etcd = Etcd(site, tls=True)
    write_identity(site, Party("CN=root", etcd_authority, days=(-2, -1)))
    server = lone_server(site, etcd.addresses, ETCD_CA + OWN_IDENTITY)
    wait_for(lambda: "standing by" in server.log())
    renewed = Party("CN=root", etcd_authority)
    write_identity(site, renewed)
    wait_for(lambda: "listening on" in server.log(), seconds=30)
    assert "cluster.etcd_certificate: this server's certificate expired at" in server.log()

    # A leader keeps the last good files, also for its next term.
    (site.folder / "own.key").write_text(Party("CN=other").key)
    wait_for(lambda: "etcd's earlier TLS files stay in force" in server.log())
    etcd.kill()
    wait_for(lambda: "lost its lease" in server.log())
    etcd.start()
    wait_for(lambda: server.log().count("listening on") == 2)


def test_a_server_that_cannot_reach_etcd_names_each_members_cause(site, etcd_authority):
    [secure] = Etcd(site, tls=True).addresses
    [plain] = Etcd(site, name="plain").addresses
    write_identity(site, Party("CN=root", Party("CN=stranger")))
    (site.folder / "other.crt").write_text(Party("CN=other").certificate)

    def check(settings, causes):
        server = lone_server(site, list(causes), settings)
        wait_for(lambda: all(cause in server.log() for cause in causes.values()), seconds=30)
        server.kill()

    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as silent:
        closed.bind(("127.0.0.1", 0))
        refusing, mute = (f"127.0.0.1:{end.getsockname()[1]}" for end in (closed, silent))
        causes = {
            secure: f"at {secure}, it refuses cluster.etcd_certificate, which is from",
            plain: f"at {plain}, it does not speak TLS",
            refusing: "Connection refused",
            mute: f"at {mute}, no connection was made in time",
        }
        check(ETCD_CA + OWN_IDENTITY, causes)
    check("", {secure: "it wants TLS; set cluster.etcd_ca"})
    check(ETCD_CA, {secure: "it wants a client's certificate"})
    check("etcd_ca = 'other.crt'", {secure: "cluster.etcd_ca does not vouch for its certificate"})


def test_a_certificate_of_etcd_for_another_name_is_named(site, etcd_authority):
    misnamed = Party("CN=etcd", etcd_authority, host="etcd.example")
    (site.folder / "etcd/tls/server.crt").write_text(misnamed.certificate)
    (site.folder / "etcd/tls/server.key").write_text(misnamed.key)
    server = lone_server(site, Etcd(site, tls=True).addresses, ETCD_CA)
    wait_for(lambda: 'not valid for 127.0.0.1, but for "etcd.example"' in server.log(), seconds=30)


@needs_namespaces
def test_a_new_address_for_etcds_name_is_used_within_seconds(site):
    port = int(Etcd(site).addresses[0].split(":")[1])
    site.write_job(job=f"[cluster]\netcd = ['etcd.test:{port}']", server="insecure = true")
    hosts = site.folder / "hosts"
    hosts.write_text("127.0.0.2 etcd.test\n")
    (site.folder / "nsswitch.conf").write_text("hosts: files\n")  # So no name server is asked.
    script = """mount --bind hosts /etc/hosts && mount --bind nsswitch.conf /etc/nsswitch.conf &&
        exec "$0" serve job.toml"""
    with socket.socket() as closed:
        closed.bind(("127.0.0.2", port))
        command = [*AS_ROOT, "--mount", "sh", "-c", script, BUILD / "fedpress"]
        env = os.environ | {"GRPC_DNS_RESOLVER": "native"}
        server = site.start(*command, program=UNSHARE, env=env)
        wait_for(lambda: "etcd does not answer" in server.log())
        hosts.write_text("127.0.0.1 etcd.test\n")
        wait_for(lambda: "now the leader" in server.log(), seconds=15)


def test_a_restored_folder_is_refused_until_the_key_that_the_message_names_is_removed(site):
    pair = Pair(site)
    for name in "ab":
        deliver(join(pair, name), 1)
    site.round(1)
    shutil.copytree(
        site.folder / "state",
        site.folder / "backup",
        ignore=shutil.ignore_patterns("*.draft", "spool-*"),
    )
    for name in "ab":
        deliver(join(pair, name), 100)
    site.round(2)
    for server in (pair.standby, pair.leader):
        server.terminate()
        server.wait()
    shutil.rmtree(site.folder / "state")
    (site.folder / "backup").rename(site.folder / "state")

    refused = pair.start(0)
    assert refused.wait(60) == 1
    pair.etcd.delete(re.search(r"`etcdctl del (\S+)`", refused.log())[1])
    site.listening(pair.start(0))
    for name in "ab":
        deliver(join(pair, name), 2)
    assert site.model_after(2)["w"][0] == 3


@pytest.mark.parametrize("spoil", [lambda path: path.write_text(""), lambda path: path.unlink()])
def test_a_rollback_past_a_leaders_lost_pointer_beats_the_one_in_etcd(site, spoil):
    pair = Pair(site)
    for step in (1, 100, 100):
        for name in "ab":
            deliver(join(pair, name), step)
    site.round(3)
    for server in (pair.standby, pair.leader):
        server.terminate()
        server.wait()
    spoil(max(site.folder.glob("state/epoch-*/CURRENT")))
    site.run("rollback", "job.toml", "--round", 1, "--set=cluster.etcd=[]")
    site.listening(pair.start(0))
    for name in "ab":
        deliver(join(pair, name), 2)
    assert site.model_after(2)["w"][0] == 3
