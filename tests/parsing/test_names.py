import pytest

from parsing import InvalidCall, match_name

TOOLS = ["query_order", "get_v1_2", "list_items", "listItems"] + [f"tool_{i}_get" for i in range(8000)]


@pytest.mark.parametrize("name", ["query_order", "queryOrder", "QUERY-ORDER", "query.order"])
def test_spellings_of_one_name(name):
    assert match_name(name, TOOLS) == "query_order"


def test_an_exact_name_wins():
    assert match_name("listItems", iter(TOOLS)) == "listItems"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("query_ordr", 'did you mean "query_order"'),
        ("get_v12", 'did you mean "get_v1_2"'),
        ("ListItems", 'write one of "listItems", "list_items"'),
        ("", "unknown tool"),
        ("z" * 100_000, "unknown tool"),
    ],
    ids=range(5),
)
def test_other_names_are_not_guessed(name, message):
    with pytest.raises(InvalidCall, match=message) as caught:
        match_name(name, TOOLS)
    assert len(str(caught.value)) < 400
