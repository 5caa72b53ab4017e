import pytest
from certified_job import Job


@pytest.fixture
def job(site):
    return Job(site)
