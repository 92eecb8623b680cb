import pytest

import discovery
from discovery.bundle import Bundle
from gateway.agent.search.index import Index
from tests.support.shared import SHARED, needs_shared


def service(operations, prefix=""):
    """Takes `METHOD /path name` -> a summary, or more of the operation."""
    paths = {}
    for key, value in operations.items():
        method, path, name = key.split()
        operation = {"summary": value} if isinstance(value, str) else value
        paths.setdefault(path, {})[method.lower()] = {"operationId": name, **operation}
    bundle = Bundle("file:///api", {"file:///api": {"openapi": "3.1.0", "paths": paths}})
    return discovery.build(bundle, discovery.Options(prefix=prefix)).tools


def query(name, required=False, description="", **schema):
    return {"name": name, "in": "query", "required": required, "description": description, "schema": schema}


SHOP = {
    "GET /orders list_orders": "List orders",
    "POST /orders place_order": "Place an order",
    "DELETE /orders/{id} drop_order": "Drop an order",
    "POST /orders/{id}/refund refund": "Refund a purchase",
    "GET /me profile": "Profile",
    "POST /users/{userId}/wishes wish": "Wish for something",
    "GET /stock getStockLevels": {"tags": ["Warehouse"], "parameters": [query("colour", enum=["crimson"])]},
    "GET /weather forecast": {"parameters": [query("zipCode", description="Where the parcel goes")]},
    "GET /fapiao fapiao": "查询发票列表",
    "POST /fapiao/{id}/void void": "作废单据",
}


@pytest.fixture(scope="module")
def shop():
    return Index([service(SHOP)])


@pytest.mark.parametrize(
    ("words", "first"),
    [
        ("refunding purchases", "refund"),
        ("levels", "get_stock_levels"),
        ("ＷＡＲＥＨＯＵＳＥ", "get_stock_levels"),
        ("crimson", "get_stock_levels"),
        ("weather", "forecast"),
        ("zip", "forecast"),
        ("parcels", "forecast"),
        ("帮我看看上个月的发票", "fapiao"),
        ("票", "fapiao"),
        ("给这个purchase退款", "refund"),
        ("remove the order", "drop_order"),
        ("make an order", "place_order"),
        ("show the orders", "list_orders"),
        ("删除order", "drop_order"),
    ],
)
def test_the_best_match_comes_first(shop, words, first):
    assert shop.search(words, 3)[0] == first


@pytest.mark.parametrize("words", ["", " \n", "the of and", "zebra", "\ud800\x00 ((", "x" * 32_000, "," * 32_000])
def test_what_matches_nothing_finds_nothing(shop, words):
    assert shop.search(words, 5) == []


def test_an_empty_index_and_a_limit_of_none(shop):
    assert Index([]).search("order", 5) == Index([[]]).search("order", 5) == []
    assert shop.search("order", 0) == shop.search("order", -1) == []


def test_a_huge_limit_gives_all_that_match(shop):
    assert shop.search("order", 10**30) == shop.search("order", 1000) != []


def test_an_exact_name_comes_first_if_allowed():
    index = Index([service({"GET /a get_it": "Nothing", "GET /get get": "Get", "GET /b the": "Other"})])
    assert index.search(" `get_it` ", 5)[0] == "get_it"
    assert index.search("the", 5) == ["the"]
    assert index.search("get_it", 5, allowed={"get"}) == ["get"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [("refund", ["refund", "list_orders"]), ("wish", ["wish", "profile"]), ("作废", ["void", "fapiao"])],
)
def test_a_tool_brings_the_operation_that_finds_its_id(shop, words, expected):
    assert shop.search(words, 5) == expected
    assert shop.search(words, 1) == expected[:1]
    assert shop.search(words, 5, allowed=expected[:1]) == expected[:1]
    assert shop.search(words, 5, allowed=expected[1:]) == []


@pytest.mark.parametrize("parameter", [query("orderId", True), query("order", True, "The ID of what was bought")])
@pytest.mark.parametrize(
    "finder",
    [
        {"GET /orders finder": ""},
        {"POST /orders/search finder": ""},
        {"GET /order/list finder": ""},
        {"GET /search finder": {"parameters": [query("type", enum=["orders", "people"])]}},
    ],
)
def test_ids_outside_the_path_are_found_too_and_never_by_a_write(parameter, finder):
    tools = service({"POST /ship ship": {"parameters": [parameter]}, "POST /orders place": "", **finder})
    assert Index([tools]).search("ship", 5) == ["ship", "finder"]


def test_finders_come_from_the_same_service():
    index = Index([service({"GET /orders other": "List"}), service({"POST /orders/{id}/refund refund": "Refund"})])
    assert index.search("refund", 5) == ["refund"]


def test_each_part_of_a_request_gets_a_tool():
    reports = {f"GET /r{n} report{n}": "Quarterly sales revenue report" for n in range(4)}
    others = {f"GET /o{n} other{n}": "Other" for n in range(30)}
    index = Index([service({**reports, **others, "POST /mail mail": "Mail"})])
    words = "quarterly sales revenue report, and mail it"
    assert "mail" in index.search(words, 5)


def test_a_request_is_found_anywhere_in_a_long_message(shop):
    filler = "Lorem ipsum dolor sit amet. " * 570
    for message in (f"refund {filler * 2}", f"{filler} refund {filler}", f"{filler * 2} refund"):
        assert shop.search(message, 1) == ["refund"]


def test_pasted_text_does_not_drown_the_request(shop):
    pasted = "Warehouse stock levels crimson colour. " * 100
    filler = "Lorem ipsum. " * 40
    for message in (f"Refund this. {filler}{pasted}{filler}", f"{filler}{pasted}{filler}Refund it"):
        assert shop.search(message, 1) == ["refund"]


def test_recent_success_only_breaks_ties():
    index = Index([service(SHOP, f"s{number:03}_") for number in range(100)])
    assert index.search("weather", 2) == ["s000_forecast", "s001_forecast"]
    recent = {"s099_forecast": 2.0, "s050_forecast": 1.0, "s000_refund": 9.0}
    assert index.search("weather", 3, recent=recent) == ["s099_forecast", "s050_forecast", "s000_forecast"]
    assert index.search("make an order", 1, recent={"s000_drop_order": 9.0}) == ["s000_place_order"]
    assert index.search("weather", 3, allowed={"s098_forecast"}) == ["s098_forecast"]


def test_a_large_tie_is_settled_as_a_small_one_is():
    alike = {f"GET /w/k{number} kind{number}": "Count the widgets" for number in reversed(range(1000, 2200))}
    index = Index([service(alike | {"GET /w/k count_red": "Count the red widgets"})])
    assert index.search("count the red widgets", 1) == ["count_red"]
    allowed = {f"kind{number}" for number in range(1500, 2200)}
    assert index.search("widgets", 2, allowed, {"kind2100": 1.0}) == ["kind2100", "kind1500"]


def test_a_deprecated_tool_ranks_below_its_like():
    old = {"summary": "Pay", "deprecated": True}
    index = Index([service({"POST /a a": old, "POST /b b": "Pay with any other card"})])
    assert index.search("pay", 2) == ["b", "a"]


def test_indexing_builds_no_schema():
    tools = service(SHOP)
    Index([tools])
    assert not any({"schema", "compact_schema"} & vars(tool).keys() for tool in tools)


@needs_shared
def test_a_real_document():
    tools = discovery.load(SHARED / "corpus" / "documents" / "gitea.json").tools
    places = {tool.name: f"{tool.method} {tool.path.removeprefix('/repos/{owner}/{repo}')}" for tool in tools}
    found = [places[name] for name in Index([tools]).search("Delete the wiki page and edit the milestone", 10)]
    assert {"DELETE /wiki/page/{pageName}", "PATCH /milestones/{id}", "GET /milestones"} <= set(found)


def test_a_number_tells_otherwise_equal_tools_apart():
    index = Index([service({f"GET /v{number}/orders orders_v{number}": "List orders" for number in (1, 2, 3)})])
    assert index.search("list the v2 orders", 1) == ["orders_v2"]
