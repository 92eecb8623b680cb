"""BM25F: how well each tool's words match a set of terms."""

import math
from array import array
from collections import Counter
from collections.abc import Mapping, Sequence

from discovery.pacing import give_way
from discovery.signatures import Input
from gateway.agent.search.words import Tokenizer, characters, numbers
from gateway.sources.interface import Tool

_SATURATION = 1.6
_LENGTH_EFFECT = 0.6
# For the title, the prose, the inputs' names and choices, and the inputs' prose: a weight and a usual length in terms.
# Fixed lengths need no second pass, and one wordy service does not change how another's tools rank.
_FIELDS = ((2.0, 10), (1.0, 20), (0.6, 15), (0.3, 50))
_MOST_CHARACTERS = 2000
_MOST_OF_ONE_INPUT = 300
# The weight of a term that 99 in 100 tools have, and how many matches make such a term not worth reading.
_SLIGHT, _PLENTY = 0.01, 1000

Scores = dict[int, float]


def fields(tool: Tool, inputs: Sequence[Input], tokenizer: Tokenizer) -> list[list[str]]:
    place = " ".join(step for step in tool.path.split("/") if not (step.startswith("{") and step.endswith("}")))
    title = f"{tool.name} {place} {tool.summary[:_MOST_OF_ONE_INPUT]} {' '.join(tool.tags)}"
    names = " ".join([*(item.name for item in inputs), *(choice for item in inputs for choice in item.choices)])
    prose = " ".join(item.description[:_MOST_OF_ONE_INPUT] for item in inputs)
    return [
        [*dict.fromkeys([*tokenizer.terms(title), *numbers(title)])],
        [*tokenizer.terms(f"{tool.description} {tool.method}"), *characters(tool.summary or tool.description)],
        tokenizer.terms(names[:_MOST_CHARACTERS]),
        tokenizer.terms(prose[:_MOST_CHARACTERS]),
    ]


class Postings:
    """For each term, the tools that have it and how strongly, in flat arrays to keep memory small."""

    def __init__(self) -> None:
        self._lists: dict[str, tuple[array[int], array[float]]] = {}
        self._count = 0

    def add(self, tool: Sequence[Sequence[str]]) -> None:
        """Takes the next tool's `fields`. Tools are numbered from 0."""
        counts: dict[str, float] = {}
        for terms, (weight, usual) in zip(tool, _FIELDS, strict=True):
            weight /= 1 - _LENGTH_EFFECT + _LENGTH_EFFECT * len(terms) / usual
            for term, count in Counter(terms).items():
                counts[term] = counts.get(term, 0) + weight * count
        for term, total in counts.items():
            if (lists := self._lists.get(term)) is None:
                lists = self._lists[term] = array("I"), array("f")
            lists[0].append(self._count)
            lists[1].append(total / (total + _SATURATION))
        self._count += 1
        give_way()

    def scores(self, terms: Mapping[str, float], budget: int) -> Scores:
        """Once `budget` entries are read, the remaining terms, which are the commonest, are left out."""
        scores: Scores = {}
        get, lists = scores.get, self._lists
        for term in sorted(filter(lists.__contains__, terms), key=lambda term: len(lists[term][0])):
            tools, strengths = lists[term]
            rarity = math.log(1 + (self._count - len(tools) + 0.5) / (len(tools) + 0.5))
            if rarity < _SLIGHT and len(scores) >= _PLENTY:
                break
            weight = terms[term] * rarity
            for tool, strength in zip(tools, strengths, strict=True):
                scores[tool] = get(tool, 0.0) + weight * strength
            if (budget := budget - len(tools)) <= 0:
                break
        return scores
