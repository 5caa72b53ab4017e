"""Requests that are too large, too slow, malformed or too many."""

import contextlib
import re
import select
import ssl
from pathlib import Path

import psutil
from door import CHECK_IN, MB, SIGN_IN, check_in, double, noise, read_to_end, same
from harness import free_port, scrape, wait_for, without_sanitizers

INSECURE = {"insecure": True}
CHUNKED = "Transfer-Encoding: chunked"
WAIT = b'{"protocolVersion": 1, "waitMs": 50000}'
NEXT = b"GET /next HTTP/1.1\r\nHost: a\r\n\r\n"


def post(*headers, path=CHECK_IN, name="a", body=b""):
    lines = [f"POST {path} HTTP/1.1", "Host: a", "Content-Type: application/json"]
    return "\r\n".join([*lines, f"Fedpress-Name: {name}", *headers, "", ""]).encode() + body


def post_json(body, *headers, **options):
    return post(f"Content-Length: {len(body)}", *headers, body=body, **options)


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def statuses(link):
    """Of all answers, up to the server's closing of the connection."""
    return [int(code) for code in re.findall(rb"HTTP/1\.1 (\d{3}) ", read_to_end(link))]


def send(door, request):
    link = door.connect()
    link.sendall(request)
    return statuses(link)


def test_what_is_too_large_is_refused_before_it_has_all_come(open_door):
    door = open_door(server=INSECURE)
    for request, status in [
        (b"GET /" + b"a" * 17_000, 431),
        (post("X-Large: " + "a" * 17_000)[:-4], 431),
        (post(*["X-Small: a"] * 2000)[:-2], 431),
        (post(f"Content-Length: {2 * MB}"), 413),
        (post(f"Content-Length: {2**63}"), 413),
        (post(f"Content-Length: {2**20 + 1}", path="/uploads/00.1"), 413),
        (post("Content-Length: 16385", path=SIGN_IN), 413),
        (post(CHUNKED, path=SIGN_IN, body=chunk(b" " * 1000) * 20), 413),
        (post(CHUNKED, body=chunk(b" " * 65536) * 20), 413),
        (post(CHUNKED, path=SIGN_IN, body=b"1;" + b"a" * 100_000), 413),
        (post(CHUNKED, path=SIGN_IN, body=b"0\r\n" + b"X-Trailer: a\r\n" * 9000), 413),
    ]:
        assert send(door, request) == [status], request[:200]
    assert double(door.client()).accepted


def test_a_stranger_is_refused_before_its_large_body_is_read(open_door):
    door = open_door(https={"tls": False})
    assert send(door, post(f"Content-Length: {MB}", path="/uploads/00.1")) == [401]


MALFORMED = {
    "no HTTP": b"\x00\x01\x02\r\n\r\n",
    "HTTP/2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "no version": b"GET /\r\n\r\n",
    "no colon": post("Nonsense"),
    "a zero byte": post("X-A: a\0b"),
    "a bare line feed": post("X-A: a\nContent-Length: 5"),
    "a space before the colon": post("Content-Length : 5"),
    "a negative length": post("Content-Length: -1"),
    "a signed length": post("Content-Length: +5"),
    "a length beyond 64 bits": post(f"Content-Length: {2**64 + 2}", body=b"{}"),
    "two lengths": post("Content-Length: 0", "Content-Length: 5"),
    "a list of lengths": post("Content-Length: 0, 5"),
    "a length, then chunks": post("Content-Length: 5", CHUNKED, body=chunk(b"")),
    "chunks, then a length": post(CHUNKED, "Content-Length: 5", body=chunk(b"")),
    "chunks twice": post(CHUNKED, CHUNKED, body=chunk(b"")),
    "another coding": post("Transfer-Encoding: xchunked", body=chunk(b"")),
    "chunks not last": post("Transfer-Encoding: chunked, identity", body=chunk(b"")),
    "a coding under the chunks": post("Transfer-Encoding: gzip, chunked", body=chunk(b"")),
    "a chunk's size in C": post(CHUNKED, body=b"0x2\r\n{}\r\n0\r\n\r\n"),
    "a chunk's size beyond 64 bits": post(CHUNKED, body=b"10000000000000002\r\n{}\r\n0\r\n\r\n"),
    "a chunk longer than its size": post(CHUNKED, body=b"1\r\n{}\r\n0\r\n\r\n"),
    "a line feed in an extension": post(CHUNKED, body=b"2;a\nb\r\n{}\r\n0\r\n\r\n"),
}


def test_a_malformed_request_ends_its_connection_so_that_none_can_hide_in_it(open_door):
    door = open_door(server=INSECURE)
    last = NEXT.replace(b"Host", b"Connection: close\r\nHost")
    answers = {name: send(door, request + last) for name, request in MALFORMED.items()}
    assert {name: codes for name, codes in answers.items() if codes != [400]} == {}
    assert double(door.client()).accepted


def test_a_call_that_is_wrong_in_itself_is_told_why_and_keeps_its_connection(open_door):
    http = open_door().signed_in()
    proto, json = ({"Content-Type": f"application/{kind}"} for kind in ("proto", "json"))
    for path, headers, body, status, words in [
        (CHECK_IN, json, b"{", 400, "the body is no"),
        (CHECK_IN, json, b"[" * 10_000, 400, "the body is no"),
        (CHECK_IN, json, b'{"attributes": {"\xff": "a"}}', 400, "the body is no"),
        (CHECK_IN, json, b'{"protocolVersion": 2}', 400, "version"),
        (CHECK_IN, proto, b"\xff\xff", 400, "the body is no"),
        (CHECK_IN, {"Content-Type": "text/plain"}, b"{}", 415, "application/proto"),
        (CHECK_IN, json | {"Content-Encoding": "gzip"}, b"{}", 415, "not compressed"),
        ("/uploads/00.1", {}, b"", 400, "Upload-Offset"),
        ("/uploads/none", {"Upload-Offset": "0"}, b"", 404, "OpenUpload"),
        ("/elsewhere", json, b"{}", 404, "fedpress"),
    ]:
        answer = http.post(path, headers=headers, content=body)
        assert (answer.status_code, answer.headers.get("Connection")) == (status, None), body
        assert words in answer.json()["message"]
    assert http.get(CHECK_IN).headers["Allow"] == "POST"


def test_pipelined_requests_are_answered_in_order(open_door):
    door = open_door(server=INSECURE)
    requests = [
        post_json(b'{"protocolVersion": 1}'),
        b"HEAD /next HTTP/1.1\r\nHost: a\r\n\r\n",
        post(CHUNKED, body=chunk(b'{"protocol') + chunk(b'Version": 1}') + chunk(b"")),
        post_json(NEXT),
        b"GET /next HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s" % (len(NEXT), NEXT),
        post_json(b'{"protocolVersion": 1}', "Connection: close"),
        NEXT,
    ]
    assert send(door, b"".join(requests)) == [200, 404, 200, 400, 404, 200]


def test_a_body_is_invited_only_if_it_will_be_read(open_door):
    door = open_door(server=INSECURE)
    expect, body = "Expect: 100-continue", b'{"protocolVersion": 1}'
    assert send(door, post(expect, f"Content-Length: {2 * MB}")) == [413]
    link = door.connect()
    link.sendall(post(expect, f"Content-Length: {len(body)}", "Connection: close"))
    assert link.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
    link.sendall(body)
    assert statuses(link) == [200]


def test_plain_http_at_a_door_with_tls_is_told_what_to_set(open_door):
    link = open_door().connect()
    link.sendall(NEXT)
    answer = read_to_end(link)
    assert answer.startswith(b"HTTP/1.1 426")
    assert b"https.tls = false" in answer


def test_slow_senders_are_cut_while_others_train(open_door):
    door = open_door(limits={"stall_timeout": "1s"})
    client = door.client()
    silent, handshake = door.connect(), door.connect()
    handshake.sendall(b"\x16\x03\x01\x3f\x00")
    head = door.connect_with_tls()
    head.sendall(b"GET / HTTP/1.1\r\nX-Slow: ")
    body = door.connect_with_tls()
    body.sendall(post("Content-Length: 16000", path=SIGN_IN))
    # A byte now and then must not keep a connection.
    links = {silent: b"", handshake: b"a", head: b"a", body: b" "}
    for link in links:
        link.setblocking(False)

    def drip():
        for link, byte in list(links.items()):
            try:
                with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError):
                    link.send(byte)
                    if link.recv(4096)[:12] in (b"", b"HTTP/1.1 408"):
                        del links[link]
            except OSError:
                del links[link]
        return not links

    assert double(client).accepted
    wait_for(drip, 15)


@without_sanitizers
def test_strangers_who_send_much_take_little_memory(open_door, nginx):
    door = open_door(https={"tls": False})
    server = psutil.Process(door.server.pid)
    before = server.memory_info().rss
    starts = [
        b"GET / HTTP/1.1\r\nX-Large: ",
        post(f"Content-Length: {2**20}", path="/uploads/00.1"),
        post(CHUNKED, path=SIGN_IN, body=b"fffffff\r\n"),
        post(CHUNKED, path=SIGN_IN, body=b"1;"),
    ]
    for start in starts * 50:
        with contextlib.suppress(ConnectionError):
            door.connect().sendall(start + b"a" * (MB - 1))
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1])
    print(f"200 MB from strangers raised the peak by {(peak * 1024 - before) / MB:.1f} MB")
    assert peak * 1024 - before < 40 * MB
    assert double(door.client(via=nginx.forward(door.url))).accepted


def test_over_the_limit_on_connections_a_client_with_a_task_finishes(site, open_door):
    door = open_door({"w": noise(4 * MB)}, server=INSECURE, limits={"connections": 4})
    link = door.meter()
    task = door.client(via=link.server).next_task(timeout=60)
    link.lead_to(f"127.0.0.1:{free_port()}")
    waiting = []
    # The places that the cut has freed are found only by and by.
    while len(waiting) < 4:
        waiting.append(door.connect())
        waiting[-1].sendall(post_json(WAIT, name=f"c{len(waiting)}"))
        if select.select(waiting[-1:], [], [], 0.1)[0]:
            waiting.pop().close()
    refusal = check_in(door.http(), {"Fedpress-Name": "late"})
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
    assert "limit of 4 connections" in refusal.text
    link.lead_to(door.address)
    assert task.submit({"w": task.fetch(timeout=60)["w"] * 2}, examples=1, timeout=60).accepted
    assert same(site.model_after(1)["w"], door.model["w"] * 2)


def test_waiting_clients_add_no_threads(site, open_door):
    door = open_door(server=INSECURE | {"monitor": "127.0.0.1:0"})
    task = door.client().next_task(timeout=60)
    server = psutil.Process(door.server.pid)
    waiting = 'fedpress_clients{state="waiting"}'

    def threads_with(clients):
        for number in clients:
            door.connect().sendall(post_json(WAIT, name=f"c{number}"))
        wait_for(lambda: scrape(door.server.monitor)[waiting] == clients.stop)
        return server.num_threads()

    few = threads_with(range(10))
    # gRPC and the monitor start and end a thread or two by themselves.
    assert threads_with(range(10, 500)) <= few + 3
    assert task.submit(task.weights, examples=1).accepted
