import os

import pytest

from tests.cluster.node import running_node

# A kubelet changes the machine that it runs on, so these tests exist only inside confine.sh.
collect_ignore_glob = [] if os.environ.get("TOOLWAY_CONFINED") else ["test_*.py"]


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    with running_node(tmp_path_factory.mktemp("node")) as running:
        yield running
