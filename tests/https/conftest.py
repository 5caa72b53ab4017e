from contextlib import ExitStack
from functools import partial

import pytest
from door import Door
from nginx import Nginx


@pytest.fixture
def make_door(site):
    with ExitStack() as cleanup:
        yield partial(Door, site, cleanup)


@pytest.fixture
def open_door(make_door):
    return lambda *model, **tables: make_door(*model, **tables).serve()


@pytest.fixture
def nginx(site):
    return Nginx(site)


@pytest.fixture(params=["grpc", "https"])
def transport(request):
    return request.param
