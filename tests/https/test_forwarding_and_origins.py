"""Whose word the door takes for a caller's address, and which web pages may call it."""

import re
import socket
import struct

import pytest
from door import CHECK_IN, SIGN_IN, check_in, double, proof, read_to_end
from harness import wait_for

LISTED, UNLISTED = "127.0.0.1", "127.0.0.2"
VERSION_1 = b"PROXY TCP4 192.0.2.7 192.0.2.1 56324 443\r\n"


def version_2(command, family, addresses):
    return (
        b"\r\n\r\n\0\r\nQUIT\n" + struct.pack(">BBH", command, family, len(addresses)) + addresses
    )


def addresses(family, source):
    return 2 * socket.inet_pton(family, source) + struct.pack(">HH", 56324, 443)


def logged_source(door, link, headers=""):
    """Makes a request that is refused, and gives the address that the log has for it."""

    def sources():
        return re.findall(r"refused a request from (\S+): ", door.server.log())

    known = len(sources())
    link.sendall(
        f"POST {SIGN_IN} HTTP/1.1\r\nHost: a\r\n{headers}Content-Length: 99999\r\n\r\n".encode()
    )
    assert link.recv(4096).startswith(b"HTTP/1.1 413")
    return wait_for(lambda: sources()[known:])[0]


def test_forwarded_for_is_believed_only_as_far_as_listed_proxies_wrote_it(open_door):
    door = open_door(https={"tls": False, "proxies": [LISTED, "10.0.0.0/8"]})
    for peer, lines, source in [
        (UNLISTED, ["192.0.2.7"], UNLISTED),
        (LISTED, [], LISTED),
        (LISTED, ["192.0.2.7"], "192.0.2.7"),
        (LISTED, ["192.0.2.7:4711"], "192.0.2.7"),
        (LISTED, ["2001:db8::7"], "2001:db8::7"),
        (LISTED, ["198.51.100.1, 192.0.2.7"], "192.0.2.7"),
        (LISTED, ["198.51.100.1, 192.0.2.7, 10.1.2.3"], "192.0.2.7"),
        (LISTED, ["198.51.100.1", "192.0.2.7"], "192.0.2.7"),
        (LISTED, ["192.0.2.7, unknown"], LISTED),
    ]:
        headers = "".join(f"X-Forwarded-For: {line}\r\n" for line in lines)
        assert logged_source(door, door.connect(source=peer), headers) == source, lines


def test_nginx_passes_tls_through_with_the_clients_address_and_certificate(open_door, nginx):
    door = open_door(https={"proxies": [LISTED], "proxy_protocol": True})
    nginx.start(
        stream=f"server {{ listen {nginx.address}; proxy_pass {door.address}; proxy_protocol on; }}"
    )
    link = door.connect_with_tls(door.connect(nginx.address, source="127.0.0.9"))
    assert logged_source(door, link) == "127.0.0.9"
    assert double(door.client(via=nginx.url)).accepted


def test_both_versions_of_the_proxy_protocol_name_the_source(open_door):
    door = open_door(https={"proxies": [LISTED], "proxy_protocol": True})
    no_op = b"\x04\x00\x03abc"
    for header, source in [
        (VERSION_1, "192.0.2.7"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 56324 443\r\n", "2001:db8::7"),
        (b"PROXY UNKNOWN\r\n", LISTED),
        (version_2(0x21, 0x11, addresses(socket.AF_INET, "192.0.2.8")), "192.0.2.8"),
        (version_2(0x21, 0x11, addresses(socket.AF_INET, "192.0.2.9") + no_op), "192.0.2.9"),
        (version_2(0x21, 0x21, addresses(socket.AF_INET6, "2001:db8::8")), "2001:db8::8"),
        (version_2(0x20, 0x00, b""), LISTED),
    ]:
        link = door.connect()
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in header:
            link.send(bytes([byte]))
        assert logged_source(door, door.connect_with_tls(link)) == source


def test_listed_proxies_must_send_a_proxy_header_and_nobody_else_may(open_door):
    door = open_door(https={"tls": False, "proxies": [LISTED], "proxy_protocol": True})
    binary = version_2(0x21, 0x11, addresses(socket.AF_INET, "192.0.2.7"))
    for peer, header in [
        (UNLISTED, VERSION_1),
        (UNLISTED, binary),
        (LISTED, b""),
        (LISTED, VERSION_1 * 2),
        (LISTED, b"PROXY \r\n"),
        (LISTED, b"PROXY TCP4 nowhere 192.0.2.1 1 2\r\n"),
        (LISTED, b"PROXY " + b"x" * 200),
        (LISTED, version_2(0x21, 0x11, b"short")),
        (LISTED, version_2(0x31, 0x11, bytes(12))),
    ]:
        link = door.connect(source=peer)
        link.sendall(header + b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
        assert read_to_end(link).startswith(b"HTTP/1.1 400"), header
    assert logged_source(door, door.connect(source=UNLISTED)) == UNLISTED


def preflight(http, origin):
    asks = {"Access-Control-Request-Method": "POST", "Origin": origin}
    return http.options(CHECK_IN, headers=asks)


def permissions(response):
    return {name for name in response.headers if name.startswith("access-control")}


def test_no_web_page_may_call_the_door_by_default(open_door):
    http = open_door().signed_in()
    assert preflight(http, "https://app.example.org").status_code == 403
    assert not permissions(preflight(http, "https://app.example.org"))
    assert not permissions(check_in(http, {"Origin": "https://app.example.org"}))


@pytest.mark.parametrize("listed", ["https://App.example.org:443/", "*"])
def test_a_listed_origin_may_send_and_read_the_protocols_headers(open_door, listed):
    door = open_door(https={"origins": [listed]})
    http, origin = door.http(), "https://app.example.org"
    allowed = preflight(http, origin)
    assert (allowed.status_code, allowed.headers["Access-Control-Allow-Origin"]) == (204, origin)
    may_send = set(allowed.headers["Access-Control-Allow-Headers"].split(", "))
    assert {"Authorization", "Content-Type", "Upload-Offset", "Range"} <= may_send
    challenge = check_in(http, {"Origin": origin})
    assert "Fedpress-Challenge" in challenge.headers["Access-Control-Expose-Headers"]
    assert challenge.headers["Vary"] == "Origin"
    token = http.post(SIGN_IN, json=proof(http, door.enroll("a")), headers={"Origin": origin})
    assert token.headers["Access-Control-Allow-Origin"] == origin
    assert "access-control-allow-credentials" not in permissions(allowed) | permissions(token)
    for other in ("http://app.example.org", f"{origin}.example.net", f"{origin}:8443", "null"):
        assert bool(permissions(preflight(http, other))) == (listed == "*")
