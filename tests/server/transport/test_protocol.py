"""The server as another gRPC implementation sees it, with messages learnt by reflection."""

import tomllib

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)


@pytest.fixture
def server(site):
    site.run("init", ".", "--model", "model.safetensors")
    site.write_job()
    return site.serve()


def enroll(site, server, name, job="job.toml"):
    site.run("enroll", job, name, "-o", name, "--server", server.address)
    return tomllib.loads((site.folder / name).read_text())


def connect(server, /, ca, key=None, certificate=None, **_):
    pems = [pem and pem.encode() for pem in (ca, key, certificate)]
    options = [("grpc.enable_http_proxy", 0)]
    return grpc.secure_channel(server.address, grpc.ssl_channel_credentials(*pems), options)


def health(channel):
    return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=20)


def check_in(channel, metadata=(), **fields):
    pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    method = pool.FindServiceByName("fedpress.v1.Federation").FindMethodByName("CheckIn")
    call = channel.unary_unary(
        "/fedpress.v1.Federation/CheckIn",
        request_serializer=lambda request: request.SerializeToString(),
        response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
    )
    request = message_factory.GetMessageClass(method.input_type)(wait_ms=10_000, **fields)
    return call(request, metadata=metadata, timeout=20)


def test_health_and_reflection_answer(site, server):
    with connect(server, **enroll(site, server, "a")) as channel:
        assert health(channel).status == health_pb2.HealthCheckResponse.SERVING
        assert "fedpress.v1.Federation" in ProtoReflectionDescriptorDatabase(channel).get_services()


def test_a_client_without_a_capability_list_gets_uncompressed_tensors(site, server):
    with connect(server, **enroll(site, server, "a")) as channel:
        task = check_in(channel, protocol_version=1).task
    assert task.round == 1
    assert 8000 < task.download_bytes < 8100


def test_an_unknown_protocol_version_gets_a_clear_error(site, server):
    channel = connect(server, **enroll(site, server, "a"))
    with channel, pytest.raises(grpc.RpcError, match=r"protocol version 7, .* only version 1"):
        check_in(channel, protocol_version=7)


def test_a_clients_name_is_its_certificates(site, server):
    with connect(server, **enroll(site, server, "a")) as channel:
        with pytest.raises(grpc.RpcError) as refusal:
            check_in(channel, [("fedpress-name-bin", b"b")], protocol_version=1)
        assert refusal.value.code() == grpc.StatusCode.PERMISSION_DENIED
        assert 'certificate is for "a"' in refusal.value.details()


def test_only_the_jobs_client_certificates_get_in(site, server):
    site.run("init", "other", "--model", "model.safetensors")
    ca = (site.folder / "tls/ca.crt").read_text()
    servers_own = {
        "key": (site.folder / "tls/server.key").read_text(),
        "certificate": (site.folder / "tls/server.crt").read_text(),
    }
    for identity in [{}, enroll(site, server, "stranger", "other/job.toml"), servers_own]:
        with connect(server, **identity | {"ca": ca}) as channel, pytest.raises(grpc.RpcError):
            health(channel)
