"""Conditions and `fields`, held against the tools' schemas."""

import pytest

import discovery
from discovery.bundle import Bundle
from gateway.catalog.review import review
from gateway.settings.services import ServicePolicy
from gateway.settings.tools import ToolSettings
from gateway.sources.openapi.tool import HttpTool


def record(**properties):
    return {"type": "object", "properties": properties}


ARGUMENTS = record(
    amount={"type": "string", "format": "decimal"},
    count={"type": "integer", "minimum": 1, "maximum": 10},
    currency={"enum": ["EUR", "USD"]},
    urgent={"type": "boolean"},
    day={"type": "string", "format": "date"},
    payee={"$ref": "#/components/schemas/Payee"},
    lines={"type": "array", "items": record(price={"type": "number"})},
    either={"anyOf": [{"type": "boolean"}, {"type": "number"}]},
    extra={"type": "object"},
)
REPLY = record(code={"type": "integer"}, data={"type": "array", "items": {"$ref": "#/components/schemas/Payee"}})


@pytest.fixture(scope="module")
def tool():
    operation = {
        "operationId": "pay",
        "requestBody": {"required": True, "content": {"application/json": {"schema": ARGUMENTS}}},
        "responses": {"200": {"description": "ok", "content": {"application/json": {"schema": REPLY}}}},
    }
    payee = record(name={"type": "string"}, parent={"$ref": "#/components/schemas/Payee"}, notes={"type": "object"})
    document = {"openapi": "3.1.0", "paths": {"/pay": {"post": operation}}, "components": {"schemas": {"Payee": payee}}}
    [found] = discovery.build(Bundle("file:///api.json", {"file:///api.json": document})).tools
    names = {"name": "pay", "short_name": "pay", "description": "", "method": "POST", "path": "/pay"}
    return HttpTool(**names, signature=found, effect="write", schemes={}, client=None)


def findings(tool, **settings):
    return list(review(ServicePolicy(), [(tool, ToolSettings(**settings), True)]))


@pytest.mark.parametrize(
    ("when", "why"),
    [
        ("amount == true", "amount is of type string"),
        ("amount > 'large'", "amount is of type string"),
        ("count > 10", "maximum 10"),
        ("count == 2.5", "count is of type integer"),
        ("count == 'many'", "count is of type integer"),
        ("currency == 'eur'", 'one of ["EUR","USD"]'),
        ("currency in ['GBP', 'CHF']", "one of"),
        ("urgent == 'true'", "urgent is of type boolean"),
        ("day > 100", "format date"),
        ("lines > 3", "lines is of type array"),
        ("lines[0].price == 'free'", "lines.0.price is of type number"),
        ("payee == 'Bo'", "payee is of type object"),
        ("payee.parent.nome == 'Bo'", "the schema has no payee.parent.nome"),
        ("amount > 100 or arguments.urgent > 1", "urgent is of type boolean"),
        ("amount | flaot > 1", "no such filter"),
    ],
)
def test_a_comparison_that_can_never_be_true_fails_the_check(tool, when, why):
    [finding] = findings(tool, approval={"when": when})
    assert finding.fails_check and "can never be true" in finding.message and why in finding.message


def test_comparisons_that_can_be_true_pass(tool):
    for when in (
        *("amount > 100", "amount == 500", "amount | float > 100", "100 < amount <= 100.5", "amount * count > 1e9"),
        *("count >= 10", "count == '3'", "count in [3, 40]", "count != 1", "count is gt 9", "count < amount"),
        *("currency | lower == 'eur'", "currency not in ['EUR']", "'E' in currency", "urgent == true"),
        *("day > '2027-01-01'", "day == '2027-01-01'", "payee.name == 'Bo'", "'name' in payee", "payee != none"),
        *("lines | length > 3", "lines[0].price > 5", "lines != []", "either > 1", "extra.any.thing == 1"),
        *("payee.name[0] == 'B'", "'@x' in payee.name", "payee.name | upper == 'BO'", "amount | abs > 5"),
    ):
        assert findings(tool, approval={"when": when}) == [], when


def test_a_services_rule_is_reported_only_if_it_fits_none_of_its_writes(tool):
    tools = [(tool, ToolSettings(), True)]
    assert not list(review(ServicePolicy(approval={"when": "amount > 1"}), tools))
    [finding] = review(ServicePolicy(approval={"when": "amuont > 1"}), tools)
    assert "the schema has no amuont" in finding.message


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"approval": {"when": "amount | default(0) > 1"}}, "`default` has no effect"),
        ({"failed_when": "result.status != 0"}, "the schema has no result.status"),
        ({"fields": ["code", "name", "data.parent.name", "data.notes.any"]}, "'name' is not in the documented reply"),
        ({"fields": ["data.nome"]}, "'data.nome' is not in"),
    ],
)
def test_other_settings_that_seem_idle_are_warnings(tool, settings, warning):
    [finding] = findings(tool, **settings)
    assert warning in finding.message and not finding.fails_check
