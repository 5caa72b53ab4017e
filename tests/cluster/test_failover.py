import shutil
import signal
import tomllib
from types import SimpleNamespace

import numpy as np
import pytest
from clients import deliver, join
from etcd import Etcd
from harness import WITH_MONITOR, fetch, free_port, wait_for
from safetensors.numpy import save_file

import fedpress


class Pair:
    """Two servers on one folder, of which the first leads. Clients dial both."""

    def __init__(self, site, cluster="", **etcd_options):
        self.site = site
        self.etcd = Etcd(site, **etcd_options)
        self.addresses = [f"127.0.0.1:{free_port()}" for _ in range(2)]
        self.address = ",".join(self.addresses)
        save_file({"w": np.zeros(4)}, site.folder / "model.safetensors")
        site.write_job(
            job=f"clients_per_round = 2\n[cluster]\netcd = {self.etcd.addresses}\n"
            f"lease = '3s'\n{cluster}",
            server=f"insecure = true\naddress = {self.addresses}",
        )
        self.leader = site.listening(self.start(0))
        self.standby = self.start(1)
        wait_for(lambda: "standing by: the leader is" in self.standby.log())

    def start(self, number):
        listen = f"--set=server.listen={self.addresses[number]}"
        return self.site.start("serve", "job.toml", listen, *WITH_MONITOR)


def monitor_of(server):
    return server.log().split("the monitor is at ")[1].split("/\n")[0]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_only_the_leader_is_ready_and_the_next_has_its_updates(site, ending):
    pair = Pair(site)
    assert fetch(f"{pair.leader.monitor}/readyz")[0] == 200
    assert fetch(f"{monitor_of(pair.standby)}/readyz")[0] == 503
    assert fetch(f"{monitor_of(pair.standby)}/healthz")[0] == 200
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


def test_a_leader_that_wakes_after_its_lease_acknowledges_and_changes_nothing(site):
    pair = Pair(site)
    old = SimpleNamespace(address=pair.addresses[0])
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
    assert "each job a name of its own" in message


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
