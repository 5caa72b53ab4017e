import socket

from harness import wait_for
from proxy import host_and_port


def test_what_grpc_says_goes_through_the_servers_log(site):
    site.run("init", ".", "--model", "model.safetensors")
    server = site.serve("--set=server.listen=127.0.0.1:0", "--set=server.monitor=")
    with socket.create_connection(host_and_port(server.address)) as stranger:
        stranger.sendall(b"no TLS handshake begins like this\n")
        wait_for(lambda: "gRPC: " in server.log())
    assert all(line[:4].isdigit() for line in server.log().splitlines())
