import socket

import pytest
from builds import RELEASES


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.version)
def release(request):
    assert request.param.program.exists(), "`./run test-compat` builds the release"
    return request.param


@pytest.fixture
def dead_address():
    """A port that the test holds, and that refuses connections. No certificate is for its host."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.2", 0))
        yield f"127.0.0.2:{holder.getsockname()[1]}"
