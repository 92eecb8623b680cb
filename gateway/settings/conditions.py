"""The operator's conditions: Jinja expressions that are true, false, or cannot be judged.

Jinja parses them, but does not run them. It is made to render a page whatever the data, so its filters answer 0 for
text that is no number, and its `==` answers false across types. Either would let a payment through unapproved. Here
each operator, filter and test is given only values that it has a certain answer for, and raises `Unjudged` otherwise.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cmp_to_key, lru_cache, reduce
from typing import Any

import jinja2
from jinja2 import nodes

from gateway.settings.base import duration
from gateway.settings.comparisons import (
    COMPARISONS,
    Blank,
    Unjudged,
    equal,
    is_number,
    kind,
    number,
    order,
    present,
    text,
    word_and_number,
)

_JINJA = jinja2.Environment()
_LARGEST_POWER = 100

QUESTIONS = ("total", "count", "stated")
"""The functions that ask about more than the call itself."""
Ask = Callable[[str, list[Any]], Any]
"""Answers one of those, given its name and arguments. Raises Unjudged."""


@lru_cache(maxsize=1024)
def parse(condition: str) -> nodes.Expr:
    """Raises ValueError if the text is not one expression."""
    try:
        body = _JINJA.parse("{{ " + condition + " }}").body
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"line {error.lineno} of the condition: {error.message}") from None
    match body:
        case [nodes.Output(nodes=[expression])]:
            return expression
    raise ValueError("a condition is one expression, with no braces around it")


def parts(node: nodes.Node) -> Iterator[nodes.Node]:
    yield node
    yield from node.find_all(nodes.Node)


def variables(condition: str) -> set[str]:
    """The names that a condition reads."""
    found = list(parts(parse(condition)))
    functions = {id(part.node) for part in found if isinstance(part, nodes.Call)}
    return {part.name for part in found if isinstance(part, nodes.Name) and id(part) not in functions}


def questions(node: nodes.Node) -> Iterator[tuple[str, nodes.Call]]:
    for part in parts(node):
        if isinstance(part, nodes.Call) and isinstance(part.node, nodes.Name) and part.node.name in QUESTIONS:
            yield part.node.name, part


@lru_cache(maxsize=1024)
def tallied(condition: str) -> tuple[tuple[str | None, float], ...]:
    """The argument and the window of each `total`, and None and the window of each `count`. Raises ValueError."""
    found: list[tuple[str | None, float]] = []
    for name, call in questions(parse(condition)):
        given = [it.value if isinstance(it, nodes.Const) else None for it in call.args]
        match name, given, bool(call.kwargs or call.dyn_args or call.dyn_kwargs):
            case "total", [str(argument), str(span)], False:
                found.append((argument, window(span)))
            case "count", [str(span)], False:
                found.append((None, window(span)))
            case "stated", [None], False:  # In quotes, it would ask whether the user wrote the argument's name.
                pass
            case _:
                raise ValueError("write these as total('amount', '24h'), count('24h') and stated(iban)")
    return tuple(found)


def window(span: str) -> float:
    seconds = duration(span)
    if not isinstance(seconds, float) or seconds <= 0:
        raise ValueError("a window must be longer than 0")
    return seconds


def unknown_words(condition: str) -> list[str]:
    """The filters and tests that it uses and conditions do not have."""
    used = (part for part in parts(parse(condition)) if isinstance(part, nodes.Filter | nodes.Test))
    return [it.name for it in used if it.name not in (FILTER_NAMES if isinstance(it, nodes.Filter) else TEST_NAMES)]


def holds(condition: str, values: Mapping[str, Any], *, of_reply: bool = False, ask: Ask | None = None) -> bool:
    """Raises Unjudged."""
    return Evaluator(values, of_reply, ask).judge(parse(condition))


def _known(value: Any) -> Any:
    """Nothing is said of a value with a part that is still to come, not even that it is defined."""
    if value is Blank.PENDING:
        raise Unjudged(f"it needs {kind(value)}")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _known(item)
    return value


def _power(base: Fraction, exponent: Fraction) -> Any:
    if abs(exponent) > _LARGEST_POWER:
        raise Unjudged("it needs too large a power")
    return base**exponent


def _whole(value: Any, default: Any = None, base: int = 10) -> int:
    return int(number(value)) if base == 10 else int(text(value), base)


def _round(value: Any, precision: int = 0, method: str = "common") -> Fraction:
    ways: dict[str, Callable[[Fraction], int]] = {"common": round, "ceil": math.ceil, "floor": math.floor}
    scale = _power(Fraction(10), number(precision))
    return Fraction(ways[method](number(value) * scale), scale)


def _items(value: Any) -> list[Any]:
    if not isinstance(value, list | dict | str | range):
        raise Unjudged(f"it needs a list, and found {kind(value)}")
    return list(value)


def _member(value: Any, key: Any) -> Any:
    """Only data: `order.items` is never the dictionary's method."""
    if isinstance(value, dict):
        return value.get(text(key), Blank.MISSING)
    if isinstance(value, list | str) and type(key) is int:
        return value[key] if -len(value) <= key < len(value) else Blank.MISSING
    raise Unjudged(f"it looks for a member of {kind(value)}")


def _at(value: Any, attribute: Any) -> Any:
    """The `attribute` of Jinja's filters: a dotted path, or None for the item itself."""
    keys = [] if attribute is None else str(attribute).split(".")
    return reduce(_member, (int(key) if key.isdecimal() else key for key in keys), value)


def _sorted(value: Any, reverse: bool = False, case_sensitive: bool = False, attribute: Any = None) -> list[Any]:
    key = cmp_to_key(order)
    return sorted(_items(value), key=lambda item: key(present(_at(item, attribute))), reverse=reverse)


def _unique(value: Any, case_sensitive: bool = False, attribute: Any = None) -> list[Any]:
    firsts: dict[Any, Any] = {}
    for item in _items(value):
        key = present(_at(item, attribute))
        folded = key.lower() if isinstance(key, str) and not case_sensitive else key
        firsts.setdefault(folded, item)
    return list(firsts.values())


def _as_data(value: Any) -> Any:
    """Python's tuples and iterators as lists. An iterator would be true even when empty."""
    if value is None or isinstance(value, str | int | float | Fraction | dict | list | range | Blank):
        return value
    return [_as_data(item) for item in value]


def _from_jinja(name: str, read: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda value, *args, **named: _as_data(_JINJA.call_filter(name, read(value), args, named))


_ARITHMETIC: dict[str, Callable[[Fraction, Fraction], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
}
_ON_TEXT = "capitalize center e escape forceescape format indent lower replace safe striptags title trim truncate"
_ON_TEXT += " upper urlencode urlize wordcount wordwrap"
# The parameters named `default` are accepted and never used.
_FILTERS: dict[str, Callable[..., Any]] = {
    **{name: _from_jinja(name, text) for name in _ON_TEXT.split()},
    **{name: _from_jinja(name, present) for name in ("count", "length", "items", "reverse", "tojson", "pprint")},
    **{name: _from_jinja(name, _items) for name in ("batch", "slice")},
    "string": lambda value: str(value) if isinstance(value, bool | list | dict) else text(value),
    "float": lambda value, default=None: number(value),
    "int": _whole,
    "abs": lambda value: abs(number(value)),
    "round": _round,
    "list": _items,
    "first": lambda value: _member(_items(value), 0),
    "last": lambda value: _member(_items(value), -1),
    "join": lambda value, d="", attribute=None: text(d).join(text(_at(item, attribute)) for item in _items(value)),
    "sum": lambda value, attribute=None, start=0: sum(
        (number(_at(item, attribute)) for item in _items(value)), number(start)
    ),
    "sort": _sorted,
    "min": lambda value, *args, **named: _member(_sorted(value, False, *args, **named), 0),
    "max": lambda value, *args, **named: _member(_sorted(value, True, *args, **named), 0),
    "unique": _unique,
}
_SPELLINGS = {
    "eq": "== eq equalto sameas",
    "ne": "!= ne",
    "gt": "> gt greaterthan",
    "gteq": ">= ge",
    "lt": "< lt lessthan",
    "lteq": "<= le",
    "in": "in",
}
_TESTS: dict[str, Callable[..., bool]] = {
    **{name: COMPARISONS[comparison] for comparison, names in _SPELLINGS.items() for name in names.split()},
    "defined": lambda value: value is not Blank.MISSING,
    "undefined": lambda value: value is Blank.MISSING,
    "none": lambda value: equal(value, Blank.NONE),
    "true": lambda value: equal(value, True),
    "false": lambda value: equal(value, False),
    "odd": lambda value: number(value) % 2 == 1,
    "even": lambda value: number(value) % 2 == 0,
    "divisibleby": lambda value, num: number(value) % number(num) == 0,
    "lower": lambda value: text(value).islower(),
    "upper": lambda value: text(value).isupper(),
}
_TYPE_TESTS: dict[str, Callable[[Any], bool]] = {
    "number": is_number,
    "integer": lambda value: is_number(value) and number(value).denominator == 1,
    "float": lambda value: is_number(value) and not isinstance(value, int),
    "boolean": lambda value: isinstance(value, bool),
    "string": lambda value: isinstance(value, str),
    "mapping": lambda value: isinstance(value, dict),
    **dict.fromkeys(("sequence", "iterable"), lambda value: isinstance(value, list | dict | str)),
}
_SELECTIONS = ("select", "reject", "selectattr", "rejectattr")
DEFAULT_FILTERS = ("default", "d")
FILTER_NAMES = frozenset({*_FILTERS, *_SELECTIONS, *DEFAULT_FILTERS, "map"})
TEST_NAMES = frozenset({*_TESTS, *_TYPE_TESTS})
_TEXT_METHODS = frozenset(
    {"startswith", "endswith", "lower", "upper", "casefold", "title", "capitalize", "strip", "lstrip", "rstrip"}
    | {"split", "rsplit", "splitlines", "partition", "rpartition", "replace", "removeprefix", "removesuffix"}
    | {"count", "find", "rfind", "join", "isdigit", "isdecimal", "isnumeric", "isalpha", "isalnum", "isascii"}
    | {"islower", "isupper", "isspace"}
)


@dataclass(frozen=True)
class Evaluator:
    """Gives the parts of a condition their values."""

    values: Mapping[str, Any]
    of_reply: bool = False
    """A reply that leaves out its `error` says that there is none, while a missing amount may be any amount.

    So in a reply, what is missing or null is false when asked about by itself, and `default` may fill it.
    """
    ask: Ask | None = None
    negated: bool = False
    """Under a `not`, where taking a missing value for false would make a failure out of it."""

    def judge(self, node: nodes.Node) -> bool:
        try:
            return self._truth(self._value(node))
        except Unjudged:
            raise
        except Exception as error:  # Filters and methods raise all sorts, with messages that may quote a value.
            raise Unjudged(f"it met a {type(error).__name__}") from None

    def _truth(self, value: Any) -> bool:
        if self.of_reply and (value is None or isinstance(value, Blank)):
            return False
        is_zero = is_number(value) and number(value) == 0
        if isinstance(value, str) and is_zero and self.of_reply:
            return False
        if isinstance(value, str) and (is_zero or value.strip().lower() in ("false", "no", "off", "n", "f")):
            raise Unjudged("it asks whether text is true, and the text may mean false")
        return bool(present(value))

    def _value(self, node: nodes.Node) -> Any:
        match node:
            case nodes.Const():
                return Blank.NONE if node.value is None else node.value
            case nodes.List() | nodes.Tuple():
                return [self._value(item) for item in node.items]
            case nodes.Dict():
                return {text(self._value(pair.key)): self._value(pair.value) for pair in node.items}
            case nodes.Getitem(arg=nodes.Slice() as span):
                ends = (end and _whole(self._value(end)) for end in (span.start, span.stop, span.step))
                return present(self._value(node.node))[slice(*ends)]
            case nodes.Name() | nodes.Getitem() | nodes.Getattr():
                return self._place(node) if self.of_reply else _known(self._place(node))
            case nodes.And() | nodes.Or():
                left = self._value(node.left)
                return left if self._truth(left) == isinstance(node, nodes.Or) else self._value(node.right)
            case nodes.Not():
                if (value := replace(self, negated=True)._value(node.node)) is Blank.MISSING:
                    raise Unjudged("it negates a missing value")
                return not self._truth(value)
            case nodes.CondExpr():
                chosen = node.expr1 if self._truth(self._value(node.test)) else node.expr2
                return Blank.MISSING if chosen is None else self._value(chosen)
            case nodes.Neg() | nodes.Pos():
                return number(self._value(node.node)) * (-1 if isinstance(node, nodes.Neg) else 1)
            case nodes.BinExpr():
                return _calculate(node.operator, self._value(node.left), self._value(node.right))
            case nodes.Concat():
                return "".join(text(self._value(part)) for part in node.nodes)
            case nodes.Compare():
                return self._chain(node)
            case nodes.Filter() | nodes.Test() | nodes.Call() if not (node.dyn_args or node.dyn_kwargs):
                return self._apply(node)
        raise Unjudged("it uses a form that conditions do not have")

    def _place(self, node: nodes.Node) -> Any:
        match node:
            case nodes.Name():
                return self.values.get(node.name, Blank.MISSING)
            case nodes.Getitem() if not isinstance(node.arg, nodes.Slice):
                return self._member(self._place(node.node), self._value(node.arg))
            case nodes.Getattr():
                return self._member(self._place(node.node), node.attr)
        return self._value(node)

    def _member(self, value: Any, key: Any) -> Any:
        has_no_members = value is Blank.MISSING or value is None or (isinstance(value, list) and isinstance(key, str))
        return Blank.MISSING if self.of_reply and has_no_members else _member(value, key)

    def _chain(self, node: nodes.Compare) -> bool:
        left = self._value(node.expr)
        for operand in node.ops:
            right = self._value(operand.expr)
            if not self._compare(operand.op, self._null_if_missing(left) if right is Blank.NONE else left, right):
                return False
            left = right
        return True

    def _compare(self, sign: str, left: Any, right: Any) -> bool:
        """A reply that lacks the mark of failure has not failed, and its code "E42" is certainly not 0."""
        others = right if sign in ("in", "notin") else [right]
        if self.of_reply and sign in ("eq", "ne", "in", "notin") and isinstance(others, list):
            seeks = sign in ("eq", "in")
            if seeks and not self.negated and left in (None, Blank.MISSING) and Blank.NONE not in others:
                return False
            if others and all(word_and_number(left, other) for other in others):
                return not seeks
        return COMPARISONS[sign](left, right)

    def _null_if_missing(self, value: Any) -> Any:
        return None if self.of_reply and value is Blank.MISSING else value

    def _apply(self, node: nodes.Filter | nodes.Test | nodes.Call) -> Any:
        args = [self._value(argument) for argument in node.args]
        named = {str(keyword.key): self._value(keyword.value) for keyword in node.kwargs}
        if not isinstance(node, nodes.Call):
            assert node.node
            apply = self._filter if isinstance(node, nodes.Filter) else self._test
            return apply(self._value(node.node), node.name, *args, **named)
        match node.node:
            case nodes.Name(name="range"):
                return range(*map(_whole, args))
            case nodes.Name(name=name) if name in QUESTIONS:
                if self.ask is None:
                    raise Unjudged(f"`{name}` is not known ahead of the call")
                return self.ask(name, args)
            case nodes.Getattr(node=owner, attr=name):
                return self._method(self._value(owner), name, *args, **named)
        raise Unjudged("it calls a function that conditions do not have")

    def _method(self, value: Any, name: str, /, *args: Any, **named: Any) -> Any:
        if isinstance(value, dict) and name == "get":
            return self._default(_member(value, args[0]), *(args[1:] or [None]))
        if isinstance(value, dict) and name in ("keys", "values", "items"):
            return _as_data(getattr(value, name)())
        if isinstance(value, list) and name == "count":
            return sum(equal(item, *args) for item in value)
        if isinstance(value, str) and name in _TEXT_METHODS:
            return _as_data(getattr(value, name)(*(tuple(it) if isinstance(it, list) else it for it in args), **named))
        raise Unjudged(f"it calls {name} on {kind(value)}")

    def _default(self, value: Any, default_value: Any = "", boolean: bool = False) -> Any:
        if self.of_reply:
            return default_value if value is Blank.MISSING or (boolean and not self._truth(value)) else value
        return value

    def _filter(self, value: Any, name: str, /, *args: Any, **named: Any) -> Any:
        if name in DEFAULT_FILTERS:
            return self._default(value, *args, **named)
        if self.of_reply and name in ("length", "count") and value in (None, Blank.MISSING):
            return 0
        if name == "map" and "attribute" in named:
            default = named.get("default", Blank.MISSING)
            return [present(self._default(_at(item, named["attribute"]), default)) for item in _items(value)]
        if name == "map":
            return [self._filter(item, *args, **named) for item in _items(value)]
        if name in _SELECTIONS:
            attribute, test = (args[0], args[1:]) if name.endswith("attr") else (None, args)
            passes = self._test if test else self._truth
            wanted = name.startswith("select")
            return [item for item in _items(value) if passes(_at(item, attribute), *test) == wanted]
        if name not in _FILTERS:
            raise Unjudged(f"conditions have no filter {name!r}")
        return _FILTERS[name](value, *(it if it is Blank.NONE else present(it) for it in args), **_given(named))

    def _test(self, value: Any, name: str, /, *args: Any, **named: Any) -> bool:
        if name in _TYPE_TESTS:
            # `amount is number and amount > 100` must not pass over "5,000.00", which a service may take for one.
            if not self.of_reply and isinstance(present(value), str) and name in ("number", "integer", "float"):
                number(value)
            return _TYPE_TESTS[name](value)
        if name not in _TESTS:
            raise Unjudged(f"conditions have no test {name!r}")
        return _TESTS[name](self._null_if_missing(value) if name == "none" else value, *args, **named)


def _given(named: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value if value is Blank.NONE else present(value) for name, value in named.items()}


def _calculate(sign: str, left: Any, right: Any) -> Any:
    joins = type(left) is type(right) and isinstance(left, list | str) and not (is_number(left) or is_number(right))
    return left + right if sign == "+" and joins else _ARITHMETIC[sign](number(left), number(right))
