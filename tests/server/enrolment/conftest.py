from contextlib import ExitStack
from functools import partial

import pytest
from enrolling import Fleet


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def make_fleet(site, cleanup):
    return partial(Fleet, site, cleanup)
