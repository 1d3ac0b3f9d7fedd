import pytest

from tests.support.cluster import Cluster
from tests.support.postgres import PostgresServer


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
async def cluster(house, postgres):
    async with Cluster(house, postgres.new_database()) as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
