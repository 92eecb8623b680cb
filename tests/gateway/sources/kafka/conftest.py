import itertools

import pytest

from tests.support.harness import merged
from tests.support.kafka_bank import kafka_bank


@pytest.fixture
async def bank(tmp_path):
    async with kafka_bank(tmp_path) as running:
        yield running


@pytest.fixture
def services(bank):
    """The Kafka bank beside the harness's HTTP one. Its tools begin with `k_`."""
    return lambda **changes: {"k": merged(bank.settings | {"approval": "never"}, changes)}


@pytest.fixture
def start(world, services):
    """Each gateway has a folder of its own, so that a test can run several."""
    folders = (str(world.folder / f"data{number}") for number in itertools.count())
    return lambda **changes: world.start(services=services(**changes), data_dir=next(folders))
