"""Answers to `total`, `count` and `stated`, the parts of an approval rule that look beyond one call. No I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from gateway.catalog.entries import Entry
from gateway.catalog.policy import template_values
from gateway.domain.calls import Scope
from gateway.domain.clauses import Clauses
from gateway.domain.mentions import Mentions
from gateway.domain.plans import Facts, Tally, leaves
from gateway.domain.secrets import Secrets
from gateway.domain.text import digest
from gateway.settings import conditions
from gateway.settings.comparisons import Unjudged, is_number, kind, number

Amounts = Mapping[str, str | None]


def tally_of(entry: Entry, scope: Scope, arguments: Mapping[str, Any]) -> Tally | None:
    """None for a tool whose rules add nothing up."""
    if not (asked := [each for when in entry.whens for each in conditions.tallied(when)]):
        return None
    values = template_values(entry, arguments)
    # The route names the tool, so that renaming it does not reset the totals. Nor does replacing it.
    account = digest(*scope.writer, entry.service, (entry.replaces or entry.tool).route)
    amounts = {name: _amount(values, name) for name, _ in asked if name}
    return Tally(account, amounts, max(window for _, window in asked))


def _amount(values: Mapping[str, Any], name: str) -> str | None:
    """A dotted name looks through lists, and adds up their items. A negative amount counts as 0."""
    found: list[Any] = [values]
    for key in [name] if name in values else name.split("."):
        members = [each.get(key) if isinstance(each, dict) else None for each in found]
        found = [item for member in members for item in (member if isinstance(member, list) else [member])]
    return str(sum(max(number(each), Fraction(0)) for each in found)) if all(map(is_number, found)) else None


@dataclass
class Account:
    """One user's calls of one tool: those in the store by their age, and those that are being judged."""

    stored: Sequence[tuple[float, Amounts]]
    _added: list[Amounts] = field(default_factory=list)
    _sums: dict[tuple[str | None, float], tuple[int, Fraction | None]] = field(default_factory=dict)

    def add(self, amounts: Amounts) -> None:
        self._added.append(amounts)

    def total(self, name: str | None, window: float) -> Fraction | None:
        """With no name, the number of calls. Sums are kept, so each step of a long plan adds only its own amount."""
        if (name, window) not in self._sums:
            recent = (amounts for age, amounts in self.stored if age <= window)
            self._sums[name, window] = 0, _sum(Fraction(0), recent, name)
        counted, total = self._sums[name, window]
        total = _sum(total, self._added[counted:], name)
        self._sums[name, window] = len(self._added), total
        return total


def _sum(start: Fraction | None, calls: Iterable[Amounts], name: str | None) -> Fraction | None:
    # A call that was made before any rule named this argument has no entry for it.
    amounts = ["1" if name is None else each.get(name, "0") for each in calls]
    known = [Fraction(each) for each in amounts if each is not None]
    return None if start is None or len(known) < len(amounts) else start + sum(known)


@dataclass
class Inquiry:
    """Answers one call's questions, and keeps the answers."""

    account: Account | None
    users_words: Mentions | Clauses
    secrets: Secrets | None = None
    may_reword: bool = False
    """Whether any value counts as stated, because it can only be the user's meaning in other words."""
    answers: dict[str, Any] = field(default_factory=dict)

    def ask(self, name: str, arguments: list[Any]) -> Any:
        if name == "stated":
            answer: Any = self.may_reword or all(value in self.users_words for value in _to_be_stated(arguments[0]))
        else:
            assert self.account
            total = self.account.total(arguments[0] if name == "total" else None, conditions.window(arguments[-1]))
            answer = None if total is None else str(total)
        self.answers[_key(name, arguments, self.secrets)] = answer
        return recall(Facts(self.answers), self.secrets, name, arguments)


def recall(facts: Facts, secrets: Secrets | None, name: str, arguments: list[Any]) -> Any:
    """The answer that was given when the call was judged."""
    # A step may get its first secret from an earlier step, after it was judged.
    answer = facts.answers.get(_key(name, arguments, secrets), facts.answers.get(_key(name, arguments, None)))
    if answer is None:
        raise Unjudged(f"`{name}` needs a value that is not known")
    return answer if name == "stated" else Fraction(answer)


def with_new_totals(facts: Facts, secrets: Secrets | None, account: Account, name: str, arguments: list[Any]) -> Any:
    """What the user had stated stands as it was judged."""
    if name == "stated":
        return recall(facts, secrets, name, arguments)
    return Inquiry(account, Mentions(())).ask(name, arguments)


def _key(name: str, arguments: list[Any], secrets: Secrets | None) -> str:
    key = digest(name, list(map(repr, _to_be_stated(arguments[0]))) if name == "stated" else arguments)
    return secrets.digest(key) if secrets else key


def _to_be_stated(value: Any) -> list[str | float]:
    found = [float(each) if isinstance(each, Fraction) else each for _, each in leaves(value)]
    for each in found:
        if isinstance(each, bool) or not isinstance(each, str | int | float):
            raise Unjudged(f"`stated` needs text or a number, and found {kind(each)}")
    return found
