"""Real documents become tools that compile and that every model API accepts."""

import csv

import pytest

import discovery
from tests.discovery.documents import assert_accepted
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
CORPUS = SHARED / "corpus"


@pytest.mark.real
def test_real_documents():
    tools = operations = 0
    for row in csv.DictReader((CORPUS / "documents.tsv").read_text("utf-8").splitlines(), delimiter="\t"):
        catalog = discovery.load(CORPUS / "documents" / row["file"])
        assert len({tool.name for tool in catalog.tools}) == len(catalog.tools)
        assert len(catalog.tools) == int(row["operations"]) or catalog.skipped, row["file"]
        for tool in catalog.tools:
            assert_accepted(tool)
        tools += len(catalog.tools)
        operations += int(row["operations"])
    assert tools >= 0.995 * operations


def test_example_documents():
    files = [file for file in (CORPUS / "oas-examples").rglob("*") if file.suffix in (".json", ".yaml")]
    parts = [file for file in files if "petstore-separate" in file.parts and file.stem != "swagger"]
    tools = 0
    for file in files:
        if file in parts or file.stem == "overlay":
            continue
        catalog = discovery.load(file)
        assert not catalog.skipped, file.name
        for tool in catalog.tools:
            assert_accepted(tool)
            tools += 1
    assert tools
