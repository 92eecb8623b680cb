"""Ranks tools for a request: by its words, by each of its parts, and by the ids that the best tools need."""

import bisect
import heapq
import itertools
import re
from collections.abc import Container, Mapping, Sequence

from gateway.agent.search import finders, intents
from gateway.agent.search.postings import Postings, Scores, fields
from gateway.agent.search.words import Tokenizer, characters, normal, numbers
from gateway.sources.interface import Tool

_BREAK = re.compile(r"[.!?;,](?:\s|$)|[\n。、]|[!?;,](?=[^\x00-\x7f])|\b(?:and|then)\b|然后|并且?|接着|同时|以及", re.I)
_MOST_PARTS = 6
_END = 400
_SHORT_MESSAGE = 2 * _END
_PASTED_WEIGHT = 0.7
# Entries of the index to read for the whole request, and again for its parts: these bound the time of a search.
_BUDGET = 12_000
_PASTED_BUDGET = 1500
_CANDIDATES = 60
_MOST_TIED = 120
_CHARACTER_WEIGHT = 0.3
_INTENT_BOOST = 0.3
_OWN_BOOST = 0.15
_LABEL_BOOST = 0.5
_CLIPPED_WEIGHT = 0.5
_UNASKED_REMOVAL = 0.8
_DEPRECATED = 0.8
_PART_WEIGHT = 0.9
_OWN, _REMOVE = intents.Purpose.OWN.value, intents.Purpose.REMOVE.value
_LEADERS = 5
_FINDER_WEIGHTS = (0.85, 0.65)


class Index:
    """Takes the tools of each service. It never changes once built, so any thread may search it."""

    def __init__(self, services: Sequence[Sequence[Tool]]) -> None:
        self._names: list[str] = []
        self._intents = bytearray()
        self._labels: list[tuple[tuple[str, ...], ...]] = []
        self._deprecated: set[int] = set()
        self._postings = Postings()
        self._needs: dict[int, tuple[finders.Need, ...]] = {}
        tokenizer = Tokenizer()
        for service in services:
            outlines = []
            for tool in service:
                number, inputs = len(self._names), list(tool.inputs())
                self._names.append(tool.name)
                self._intents.append(intents.served(tool))
                self._labels.append(_labels(tool, tokenizer))
                if tool.deprecated:
                    self._deprecated.add(number)
                self._postings.add(fields(tool, inputs, tokenizer))
                outlines.append(finders.outline(number, tool, inputs, tokenizer))
            self._needs |= finders.needs(outlines)
        self._known = frozenset(self._names)

    def search(
        self,
        query: str,
        limit: int,
        allowed: Container[str] | None = None,
        recent: Mapping[str, float] | None = None,
    ) -> list[str]:
        """The names of the tools that match, and of those that find their ids, best first.

        `recent` holds the time of each tool's last success, and only breaks ties.
        """
        if limit <= 0:
            return []
        allowed = self._known if allowed is None else allowed
        names, times = self._names, recent or {}
        scores = self._matches(query, max(min(limit, len(names)), _CANDIDATES), allowed, times)
        scores |= self._finders(scores, allowed)
        order = sorted(scores, key=lambda tool: (-scores[tool], -times.get(names[tool], float("-inf")), names[tool]))
        exact = [name] if (name := query.strip().strip("`'\"")) in self._known and name in allowed else []
        return list(dict.fromkeys([*exact, *(names[tool] for tool in order)]))[:limit]

    def _matches(self, query: str, count: int, allowed: Container[str], recent: Mapping[str, float]) -> Scores:
        """From 0 to 1. A tool that answers one part well ranks near one that answers most of the whole."""
        tokenizer = Tokenizer()
        long = len(query) > _SHORT_MESSAGE
        # Most of a long message is pasted matter: what is asked for stands at its start or its end.
        ends = normal(f"{query[:_END]}\n{query[-_END:]}" if long else query)
        budget = _PASTED_BUDGET if long else _BUDGET

        def best_for(text: str, asking: str, budget: int) -> Scores:
            terms, asked = _terms(text, asking, tokenizer), intents.asked(asking)
            found = self._postings.scores(terms, budget)
            leaders = self._leaders(found, count, allowed, recent)
            return {tool: found[tool] * self._fit(tool, asked) * self._named(tool, terms) for tool in leaders}

        whole, parts = best_for(query, ends, budget), _parts(ends)
        by_part = [best_for(part, part, _BUDGET // len(parts)) for part in (parts if len(parts) > 1 else ())]
        top = max(whole.values(), default=0)
        scores = {tool: (_PASTED_WEIGHT if long else 1) * score / top for tool, score in whole.items()}
        best_parts = [max(found.values(), default=0) for found in by_part]
        standard = max([0 if long else top, *best_parts])
        for found, best in zip(by_part, best_parts, strict=True):
            # A part that matches little, such as a greeting, is raised only halfway.
            scale = (best * standard) ** 0.5
            for tool, score in found.items():
                scores[tool] = max(scores.get(tool, 0), _PART_WEIGHT * score / scale)
        return scores

    def _leaders(self, scores: Scores, count: int, allowed: Container[str], recent: Mapping[str, float]) -> list[int]:
        """The best `count`, and those that tie with the last of them.

        Of a very large tie, only those go on that would win it: the ones used lately, and the first by name.
        """
        names, ranked = self._names, sorted(scores, key=scores.__getitem__, reverse=True)
        best = list(itertools.islice((tool for tool in ranked if names[tool] in allowed), count))
        if len(best) < count:
            return best
        least = scores[best[-1]]
        start = bisect.bisect_left(ranked, -least, key=lambda tool: -scores[tool])
        end = bisect.bisect_right(ranked, -least, key=lambda tool: -scores[tool])
        by_name = sorted(ranked[start:end], key=names.__getitem__)
        tied = list(itertools.islice((tool for tool in by_name if names[tool] in allowed), count + _MOST_TIED))
        used = [tool for tool in by_name if names[tool] in recent and names[tool] in allowed] if recent else []
        return sorted({*(tool for tool in best if scores[tool] > least), *tied, *used})

    def _named(self, tool: int, terms: Container[str]) -> float:
        """The request "create an issue" says all of one label, and only part of "create an issue attachment"."""
        share = max((sum(term in terms for term in label) / len(label) for label in self._labels[tool]), default=0)
        return 1 + _LABEL_BOOST * share**3

    def _fit(self, tool: int, asked: int) -> float:
        shared = self._intents[tool] & asked
        own = shared & _OWN
        fit = 1 + _INTENT_BOOST * (shared != own) + _OWN_BOOST * bool(own)
        if self._intents[tool] & ~asked & _REMOVE:
            fit *= _UNASKED_REMOVAL
        return fit * _DEPRECATED if tool in self._deprecated else fit

    def _finders(self, scores: Scores, allowed: Container[str]) -> Scores:
        """For each id that a leading tool needs, the two likeliest finders, with scores below that tool's."""
        raised: Scores = {}
        # Tools that tie lead together, so that their order in the document decides nothing.
        least = min(heapq.nlargest(_LEADERS, scores.values()), default=0)
        for leader in [tool for tool, score in scores.items() if score >= least][:_CANDIDATES]:
            for need in self._needs.get(leader, ()):
                usable = [
                    found for found in need.finders if found.tool != leader and self._names[found.tool] in allowed
                ]
                usable.sort(key=lambda found: -found.sureness * (1 + scores.get(found.tool, 0)))
                for (tool, _), weight in zip(usable, _FINDER_WEIGHTS, strict=False):
                    raised[tool] = max(raised.get(tool, 0), scores.get(tool, 0), weight * need.weight * scores[leader])
        return raised


def _labels(tool: Tool, tokenizer: Tokenizer) -> tuple[tuple[str, ...], ...]:
    """Its name and its summary's first sentence, where they say more than one word."""
    texts = (tool.short_name, _BREAK.split(tool.summary[:200], 1)[0])
    return tuple(label for text in texts if len(label := tuple(dict.fromkeys(tokenizer.terms(text)))) > 1)


def _terms(text: str, ends: str, tokenizer: Tokenizer) -> dict[str, float]:
    """Single characters and numbers are weak signs that a long text is full of, so only its `ends` give them."""
    terms = dict.fromkeys(tokenizer.terms(" ".join(dict.fromkeys(text.split()))), 1.0)
    # Programmers clip long words: repo, config, admin.
    long_words = [term for term in tokenizer.terms(ends) if len(term) >= 7 and term.isascii()]
    terms = {word[:length]: _CLIPPED_WEIGHT for word in long_words for length in range(4, len(word) - 1)} | terms
    terms |= dict.fromkeys([*characters(ends), *numbers(ends)], _CHARACTER_WEIGHT)
    return terms


def _parts(text: str) -> list[str]:
    """The clauses, or the first and the last few."""
    parts = [part for part in map(str.strip, _BREAK.split(text)) if part]
    return parts if len(parts) <= _MOST_PARTS else parts[: _MOST_PARTS // 2] + parts[-_MOST_PARTS // 2 :]
