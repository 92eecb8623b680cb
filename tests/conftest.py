import pytest

from tests.support.harness import harness


@pytest.fixture
async def world(tmp_path):
    async with harness(tmp_path) as running:
        yield running
