import shutil

import pytest

from tests.helm.charts import CHECKOUT, Helm
from tests.support.kubernetes import running_kubernetes
from tests.support.programs import find_program


def prepared(package, tmp_path_factory):
    charts = tmp_path_factory.mktemp(package) / "charts"
    shutil.copytree(CHECKOUT / "helm", charts, ignore=shutil.ignore_patterns("charts", "Chart.lock"))
    helm = Helm(find_program("helm", package), charts)
    helm.quietly("dependency", "update", "--skip-refresh", "shop")
    return helm


@pytest.fixture(scope="session")
def helm(tmp_path_factory):
    return prepared("helm", tmp_path_factory)


@pytest.fixture(scope="session", params=["helm", "helm3"])
def each_helm(request, tmp_path_factory):
    return prepared(request.param, tmp_path_factory)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_kubernetes(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster
