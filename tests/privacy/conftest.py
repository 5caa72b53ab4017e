import pytest
from clients import Crowd


@pytest.fixture
def crowd(site):
    with Crowd() as crowd:
        yield crowd
