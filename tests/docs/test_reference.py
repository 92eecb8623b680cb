"""The generated files of docs/reference against the code that they come from."""

import json
import re
import runpy

import pytest
from typer.testing import CliRunner

from gateway.api.app import ROUTES
from gateway.cli.commands import app
from gateway.settings.json_schema import settings_schema
from tests.support.manual import ROOT, quoted, rows, tokens

FOLDER = ROOT / "docs/reference"


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(FOLDER / "generate.py"))


def test_no_file_is_out_of_date(generator):
    stale = [name for name, text in generator["files"]().items() if (FOLDER / name).read_text("utf-8") != text]
    assert not stale, f"{', '.join(stale)}: out of date. Run `{generator['COMMAND']}`."


def test_the_schema_command_prints_the_schema():
    printed = CliRunner().invoke(app, ["schema"])
    assert (printed.exit_code, json.loads(printed.stdout)) == (0, settings_schema())


def test_every_key_has_a_row_or_a_section():
    schema = settings_schema()
    page = "docs/reference/settings.md"
    shown = {(quoted(row[0])[0].rpartition(".")[2], row[3]) for row in rows(tokens(page))}
    sections = re.findall(r"^## (\w+)$", (ROOT / page).read_text("utf-8"), re.MULTILINE)
    keys = [each for each in schema["properties"].items() if each[0] not in sections]
    keys += [each for section in schema["definitions"].values() for each in section.get("properties", {}).items()]
    assert {(key, it["description"]) for key, it in keys} == shown


def test_every_route_has_a_row():
    def shape(route):
        return re.sub(r"\{\w+\}", "{}", route)

    shown = [shape(quoted(row[0])[0]) for row in rows(tokens("docs/reference/routes.md"))]
    assert sorted(shown) == sorted(shape(f"{route.method} {route.path}") for route in ROUTES)
