"""Failed TLS handshakes, and tunnels: what ends an app's loop, and what is only waited out."""

import base64
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from clients import deliver
from harness import both_doors, wait_for
from meddler import Listener, answer_in_plain_http, keep_silent, show_certificate
from pki import Party
from proxy import Proxy, host_and_port, scheme_of

import fedpress


@pytest.fixture
def server(site):
    site.run("init", ".", "--model", "model.safetensors", "--host", "fl.example")
    site.write_job(job="clients_per_round = 1\n[tls]\nadmins = ['admin']")
    server = site.serve()
    site.run("enroll", "job.toml", "a", "-o", "a.toml", "--server", server.address)
    server.client = lambda **options: fedpress.Client(site.folder / "a.toml", **options)
    return server


def code_of(call, **options):
    with pytest.raises(fedpress.Error) as failure:
        call(**options)
    return failure.value.code


@pytest.mark.parametrize("option", ["server", "proxy"])
def test_looking_for_the_cause_ends_with_the_call(server, option):
    """The peer hangs up on gRPC, and is silent when the SDK asks why."""

    def serve(link):
        if peer.connections > 1:
            keep_silent(link)

    with Listener(serve) as peer, ThreadPoolExecutor() as pool:
        address = {"server": peer.address, "proxy": f"http://{peer.address}"}[option]
        client = server.client(**{option: address})
        waiting = pool.submit(client.next_task)
        wait_for(lambda: peer.connections > 1)
        began = time.monotonic()
        client.close()
        assert waiting.exception().code == "cancelled"
        assert time.monotonic() - began < 1.5  # One handshake may take 3 seconds.


@both_doors
def test_handshakes_that_are_cut_after_the_servers_certificate_prove_nothing(server):
    def cut_after_the_servers_hello(link):
        with socket.create_connection(host_and_port(server.address)) as onward:
            onward.sendall(link.recv(65536))
            link.sendall(onward.recv(65536))
            link.recv(65536)

    with (
        Listener(cut_after_the_servers_hello, like=server.address) as cutter,
        Proxy(cutter.address) as link,
        server.client(server=link.address) as client,
        ThreadPoolExecutor() as pool,
    ):
        receipt = pool.submit(deliver, client)
        wait_for(lambda: cutter.connections >= 6 or receipt.done())
        link.lead_to(server.address)
        assert receipt.result().accepted


@pytest.mark.parametrize("cause", ["does not speak TLS", "ca does not vouch"])
@both_doors
def test_a_captive_portal_is_waited_out_once_the_credentials_have_worked(
    site, server, caplog, cause
):
    with_tls = show_certificate(Party("CN=Hotel", host="localhost"), site.folder)
    options = {"server_name": "localhost", "state_dir": site.folder / "device"}
    with (
        Listener(
            with_tls if "vouch" in cause else answer_in_plain_http, like=server.address
        ) as portal,
        Proxy(server.address) as link,
        ThreadPoolExecutor() as pool,
    ):
        at_portal = options | {"server": portal.address, "give_up_after": 0}
        with server.client(**at_portal) as client:
            assert code_of(client.next_task) == "unauthenticated"

        with server.client(server=link.address, **options) as client:
            deliver(client)
            link.lead_to(portal.address)
            receipt = pool.submit(deliver, client)
            wait_for(lambda: cause in caplog.text or receipt.done())
            link.lead_to(server.address)
            assert receipt.result().accepted

        with server.client(**at_portal) as client:
            with pytest.raises(fedpress.Error, match=cause) as failure:
                client.next_task()
            assert failure.value.code == "unavailable"
        with server.client(**at_portal | {"ca": Party("CN=Other").certificate}) as client:
            assert code_of(client.next_task) == "unauthenticated"


@both_doors
def test_credentials_have_worked_even_if_the_first_poll_is_still_waiting(site, server, caplog):
    site.run("pause", "job.toml")
    with (
        Listener(answer_in_plain_http) as portal,
        Proxy(server.address) as link,
        ThreadPoolExecutor() as pool,
        server.client(server=link.address) as client,
    ):
        waiting = pool.submit(client.next_task)
        wait_for(lambda: site.status()["server"]["waiting_clients"] == 1)
        link.lead_to(portal.address)
        wait_for(lambda: "does not speak TLS" in caplog.text or waiting.done())
        assert not waiting.done()


@both_doors
def test_one_address_with_a_wrong_certificate_does_not_hide_the_others(site, server):
    with Listener(show_certificate(Party("CN=Other"), site.folder)) as other:
        addresses = f"{scheme_of(server.address)}{other.address},{server.address}"
        assert deliver(server.client(server=addresses)).accepted
        addresses = f"{other.address},{server.grpc_address}"
        admin = (site.folder / "tls/admin.toml").read_text().splitlines(keepends=True)
        rest = "".join(line for line in admin if not line.startswith("server ="))
        (site.folder / "admin.toml").write_text(f"server = '{addresses}'\n{rest}")
        site.run("pause", "admin.toml")


@both_doors
def test_a_mistyped_name_costs_no_saved_update(site, server):
    options = {"state_dir": site.folder / "device", "give_up_after": 0}
    with (
        Listener(lambda link: None) as nothing,
        Proxy(server.address) as link,
        server.client(server=link.address, **options) as client,
    ):
        task = client.next_task()
        trained = {"w": task.weights["w"] + 1}
        link.lead_to(nothing.address)
        assert code_of(task.submit, weights=trained, examples=1) == "unavailable"
    with server.client(name="b", **options) as client:
        assert code_of(client.next_task) == "permission_denied"
    with server.client(**options) as client:
        assert client.next_task().round == 2
    assert set(site.model_after(1)["w"].flat) == {2}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("a@example.org:p@ss", None),
        ("a%40example.org:p%2Fw%25", "a@example.org:p/w%"),
        ("a:p/w?x#y", None),
        ("CORP\\zoë:100% [sure]", None),
    ],
)
@both_doors
def test_a_proxy_is_used_whatever_its_login_and_the_environment(
    server, door, monkeypatch, typed, meant
):
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1,example")
    with Proxy(server.address, tunnel=True) as proxy:
        url = f"http://{typed}@{proxy.address}"
        assert deliver(server.client(proxy=url)).accepted
        # Over HTTPS, the lease of a task may get a connection of its own.
        assert proxy.connections in {"grpc": [1], "https": [1, 2]}[door]

        # The certificate is valid for the proxy's address, and not for this server.
        other = f"{scheme_of(server.address)}other.example:1"
        with server.client(server=other, proxy=url) as client:
            assert code_of(client.next_task, timeout=60) == "unauthenticated"
    login = base64.b64encode((meant or typed).encode()).decode()
    assert len(proxy.requests) >= {"grpc": 3, "https": 2}[door]  # gRPC dials again for the cause.
    assert all(f"Proxy-Authorization: Basic {login}\r\n" in text for text in proxy.requests)
