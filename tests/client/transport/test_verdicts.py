"""Only the server's own verdict ends an update. What a proxy says is tried again."""

import grpc
import numpy as np
import pytest
from clients import deliver, join
from meddler import Listener, Meddler, fail_in_http2
from proxy import Proxy

import fedpress

MODEL = {"w": np.zeros(100, np.float32)}
CODES = grpc.StatusCode


def failure_of(call, *arguments, **options):
    with pytest.raises(fedpress.Error) as failure:
        call(*arguments, **options)
    return failure.value


def test_no_http_error_or_reset_costs_a_saved_update(site):
    server = site.serve_plainly(MODEL, "rounds = 1")
    options = {"state_dir": site.folder / "device", "give_up_after": 0.05}
    with Proxy(server.address) as link, join(link, **options) as client:
        task = client.next_task()
        trained = {"w": task.weights["w"] + 1}
        with Listener(fail_in_http2(status=500)) as broken:
            link.lead_to(broken.address)
            assert failure_of(task.submit, trained, examples=1).code == "unavailable"

    # Each is met by a new run of the app, which has never heard from the server.
    statuses = [{"status": status} for status in (200, 302, 400, 401, 403, 404, 413, 500, 503)]
    for answer in statuses + [{"reset": code} for code in (1, 2, 11, 12)]:
        with Listener(fail_in_http2(**answer)) as broken, join(broken, **options) as client:
            assert failure_of(client.next_task).code == "unavailable", answer
            assert broken.connections

    with join(server, **options) as client:
        assert client.next_task(timeout=60) is None
    assert set(site.model_after(1)["w"]) == {1}


@pytest.mark.parametrize("marks", [True, False], ids=["today's server", "version 0.1"])
def test_no_status_that_a_grpc_proxy_makes_up_costs_an_update(site, marks):
    server = site.serve_plainly(MODEL)
    with (
        Meddler(server, passes_trailers=marks) as proxy,
        join(proxy, give_up_after=0) as client,
    ):
        task = client.next_task()
        trained = {"w": task.weights["w"] + 1}
        for code in set(CODES) - {CODES.OK}:
            # Where nothing is marked, a proxy that fails only uploads with these cannot be told.
            is_like_a_verdict = code.name in {
                "INVALID_ARGUMENT",
                "FAILED_PRECONDITION",
                "DATA_LOSS",
            }
            methods = ["Upload", "Watch"] if is_like_a_verdict and not marks else ["Upload"]
            proxy.fails = dict.fromkeys(methods, (code, "the gateway says no"))
            failure = failure_of(task.submit, trained, examples=1)
            assert (failure.code, "gateway says no" in str(failure)) == ("unavailable", True), code
        proxy.fails = {}
        assert client.next_task(timeout=60).round == 2
    assert set(site.model_after(1)["w"]) == {1}


@pytest.mark.parametrize("marks", [True, False], ids=["today's server", "version 0.1"])
def test_the_servers_own_refusals_are_final(site, marks):
    def damage_frames(message):
        is_frame = message[0] >> 3 == 2
        return message[:-20] + bytes([message[-20] ^ 1]) + message[-19:] if is_frame else message

    server = site.serve_plainly(MODEL, "[selection]\nrequire = {os = 'linux'}")
    options = {"state_dir": site.folder / "device", "attributes": {"os": "linux"}}
    with Meddler(server, passes_trailers=marks) as proxy:
        assert failure_of(join(proxy, "b").next_task, timeout=60).code == "failed_precondition"
        with join(proxy, give_up_after=0, **options) as client:
            task = client.next_task()
            trained = {"w": task.weights["w"] + 100}
            proxy.requests["Upload"] = damage_frames
            assert failure_of(task.submit, trained, examples=1).code == "data_loss"
            assert proxy.calls.count("Upload") == 1
            proxy.requests, proxy.fails = {}, {"Upload": (CODES.UNAVAILABLE, "away")}
            assert failure_of(task.submit, trained, examples=1).code == "unavailable"
        proxy.fails = {}
        with join(proxy, "renamed", **options) as client:
            assert "was not issued to" in str(failure_of(client.next_task, timeout=60))
            assert not list((site.folder / "device").glob("job-*/update"))


def test_an_internal_fault_that_the_server_marks_reaches_the_app(site):
    class Broken(Meddler):
        def service(self, _):
            def fail(_, context):
                context.set_trailing_metadata([("fedpress-status", "13")])
                context.abort(CODES.INTERNAL, "a plug-in has failed")

            return grpc.unary_unary_rpc_method_handler(fail)

    with Broken(site.serve_plainly(MODEL)) as broken, join(broken) as client:
        failure = failure_of(client.next_task, timeout=60)
    assert (failure.code, str(failure)) == ("internal", "a plug-in has failed")


def test_an_address_whose_proxy_only_fails_is_left_for_the_next(site):
    server = site.serve_plainly(MODEL)
    with Listener(fail_in_http2(status=404)) as broken:
        addresses = f"{broken.address},{server.address}"
        assert deliver(fedpress.Client(server=addresses, name="a", insecure=True)).accepted
