import gc

import pytest
import structlog

from gateway.domain.extensions import REGISTERED
from tests.support.harness import harness
from tests.support.identity_provider import identity_provider
from tests.support.postgres import running_postgres


@pytest.fixture(autouse=True)
def _logging_as_it_was():
    """A command that runs in this process sets the log level, which would hide lines from later tests."""
    before = structlog.get_config()
    yield
    structlog.configure(**before)


@pytest.fixture(autouse=True)
def _no_functions_left():
    """`@gateway.tool` registers a function for the whole process, so later tests would be offered it."""
    yield
    REGISTERED.clear()


@pytest.fixture
async def world(tmp_path):
    async with harness(tmp_path) as running:
        yield running


@pytest.fixture
async def provider():
    async with identity_provider() as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.real)])
def store_settings(request):
    """Settings for each kind of store."""
    return {"store": request.getfixturevalue("postgres").new_database()} if request.param == "postgres" else {}


def pytest_collection_finish():
    """Modules and collected tests last for the whole run, so the garbage collector need not look at them again."""
    gc.freeze()
