"""Answers that are not the server's: captive portals, error pages and Retry-After."""

import time
from email.utils import formatdate

import pytest
from clients import Crowd
from door import double, same
from harness import wait_for

import fedpress

PAGE = "'<html>Please log in</html>'"
PAGES = {
    "portal": f"return 200 {PAGE};",
    "empty": "return 200 '';",
    "nothing": "return 204;",
    "redirect": "return 302 /login;",
    "permanent": "return 308 /login;",
    "hang-up": "return 444;",
    "connect": """return 401 '{"code": "unauthenticated", "message": "log in"}';""",
    "marked": """add_header Fedpress-Status invalid_argument always;
                 return 500 '{"code": "invalid_argument", "message": "no"}';""",
} | {str(code): f"return {code};" for code in (400, 401, 403, 404, 409, 413, 429, 500, 502, 504)}


def serve_pages(nginx, door, pages):
    """Returns a function that puts one of the pages in the server's place, or none."""
    rules = [f"if (-f $document_root/{name}.on) {{ {page} }}" for name, page in pages.items()]
    nginx.forward(door.url, "default_type text/html;" + "\n".join(rules))

    def show(name):
        for switch in nginx.folder.glob("*.on"):
            switch.unlink()
        if name:
            (nginx.folder / f"{name}.on").touch()

    return show


def test_no_page_of_a_proxy_costs_a_saved_update(site, open_door, nginx):
    door = open_door()
    show = serve_pages(nginx, door, PAGES)
    credentials, state = door.enroll("a", via=nginx), site.folder / "app"
    with door.client_of(credentials, state_dir=state, give_up_after=0.05) as client:
        task = client.next_task(timeout=60)
        trained = {"w": task.weights["w"] * 2}
        for name in PAGES:
            show(name)
            with pytest.raises(fedpress.Error) as failure:
                task.submit(trained, examples=1, timeout=60)
            assert failure.value.code == "unavailable", name
    for name in PAGES:
        show(name)
        with door.client_of(credentials, state_dir=state, give_up_after=0.05) as client:
            with pytest.raises(fedpress.Error) as failure:
                client.check_in(timeout=60)
            assert (failure.value.code, client.pending.round) == ("unavailable", 1), name
    assert not nginx.requests("/login")
    show(None)
    assert door.client_of(credentials, state_dir=state).next_task(timeout=60).round == 2
    assert same(site.model_after(1)["w"], trained["w"])


@pytest.mark.parametrize("path", ["SignIn", "ListPieces", "/pieces/", "/uploads/"])
def test_a_portal_at_one_step_alone_is_a_passing_failure(site, open_door, nginx, path):
    door = open_door()
    switch = nginx.folder / "portal"
    switch.touch()
    rule = f"if (-f $document_root/portal) {{ return 200 {PAGE}; }}"
    nginx.forward(door.url, f"location ~ {path} {{ {rule} proxy_pass {door.url}; }}")
    client = door.client(via=nginx)
    with Crowd() as crowd:
        receipt = crowd.start(double, client)
        wait_for(lambda: len(nginx.requests(path)) >= 3)
        switch.unlink()
        assert receipt.result().accepted
    assert same(site.model_after(1)["w"], door.model["w"] * 2)


def test_a_portals_certificate_is_a_passing_failure_once_the_server_has_been_seen(open_door, nginx):
    door = open_door()
    nginx.forward(door.url, f"return 200 {PAGE};")
    link = door.meter()
    task = door.client(via=link.server, give_up_after=0.3).next_task(timeout=60)
    trained = {"w": task.weights["w"] * 2}
    link.lead_to(nginx.address)
    with pytest.raises(fedpress.Error, match="certificate") as failure:
        task.submit(trained, examples=1)
    assert failure.value.code == "unavailable"
    link.lead_to(door.address)
    assert task.submit(trained, examples=1).accepted
    assert not nginx.requests()


def busy(retry_after):
    return {"busy": f"add_header Retry-After '{retry_after}' always; return 503;"}


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_nothing_is_sent_until_a_retry_after_is_over(open_door, nginx, form):
    door = open_door()
    client = door.client(via=nginx)
    date = int(time.time()) + 3
    show = serve_pages(nginx, door, busy(2 if form == "seconds" else formatdate(date, usegmt=True)))
    show("busy")
    with Crowd() as crowd:
        receipt = crowd.start(double, client)
        wait_for(nginx.requests)
        show(None)
        assert receipt.result().accepted
    first, second, *_ = nginx.requests()
    assert first["status"] == 503
    assert second["time"] > (first["time"] + 2 if form == "seconds" else date) - 0.1


@pytest.mark.parametrize(
    ("retry_after", "seconds"),
    [("3600", 3600), ("a date", 7200), ("99999999", 86400)],
)
def test_a_check_in_gives_a_long_retry_after_as_its_time_to_come_back(
    open_door, nginx, retry_after, seconds
):
    door = open_door()
    if retry_after == "a date":
        retry_after = formatdate(time.time() + seconds, usegmt=True)
    serve_pages(nginx, door, busy(retry_after))("busy")
    client = door.client(via=nginx)
    for _ in range(2):
        answer = client.check_in(timeout=60)
        assert (answer.task, answer.finished) == (None, False)
        assert answer.come_back_after == pytest.approx(seconds, abs=100)
    assert wait_for(nginx.statuses) == [503]
