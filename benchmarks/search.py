"""Tool search beside plain stemmed BM25: recall at 10, then time on the whole corpus: python -m benchmarks.search

Recall is the share of a request's needed operations among the first ten results, averaged over requests.
`search_model_labelled.jsonl` was written and labelled by a model before any tuning: do not tune on it.
Each of its needs lists operations of which any one will do.
"""

import csv
import json
import re
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import bm25s
import Stemmer

import discovery
from discovery.bundle import Bundle
from gateway.agent.search.index import Index

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
LIMIT, LEAST_SPOTIFY, MOST_MILLISECONDS, LONGEST_MESSAGE = 10, 0.90, 15, 32_000
BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array"}

Search = Callable[[str, int], list[str]]


class Case(NamedTuple):
    request: str
    needs: list[set[str]]


class Trial(NamedTuple):
    tools: Sequence[discovery.Tool]
    cases: list[Case]


def json_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def spotify() -> Trial:
    """The one label that names no operation is left out."""
    tools = discovery.load(CORPUS / "restbench" / "spotify_oas.json").tools
    names = {f"{tool.method} {tool.path}": tool.name for tool in tools}
    cases = []
    for row in json.loads((CORPUS / "restbench" / "spotify.json").read_text("utf-8")):
        labels = dict.fromkeys(label.strip() for label in row["solution"])
        cases.append(Case(row["query"], [{names[label]} for label in labels if label in names]))
    return Trial(tools, cases)


def as_json_schema(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    schema = {key: as_json_schema(inner) for key, inner in value.items() if (key, inner) != ("type", "any")}
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = BFCL_TYPES.get(kind, kind)
    return schema


def bfcl() -> Trial:
    """Every function as a POST of one service. Where a name has several definitions, the first stands."""
    rows = json_lines(CORPUS / "bfcl" / "BFCL_v4_live_multiple.json")
    paths: dict[str, Any] = {}
    for function in (function for row in rows for function in row["function"]):
        body = {"content": {"application/json": {"schema": as_json_schema(function["parameters"])}}}
        operation = {"operationId": function["name"], "description": function["description"], "requestBody": body}
        paths.setdefault("/" + function["name"], {"post": operation})
    tools = discovery.build(Bundle("file:///bfcl", {"file:///bfcl": {"openapi": "3.1.0", "paths": paths}})).tools
    names = {tool.path[1:]: tool.name for tool in tools}
    answers = json_lines(CORPUS / "bfcl" / "possible_answer" / "BFCL_v4_live_multiple.json")
    cases = []
    for row, answer in zip(rows, answers, strict=True):
        request = " ".join(message["content"] for message in row["question"][0] if message["role"] == "user")
        cases.append(Case(request, [{names[name]} for call in answer["ground_truth"] for name in call]))
    return Trial(tools, cases)


def model_labelled(catalogs: dict[str, Sequence[discovery.Tool]]) -> Iterator[tuple[str, Trial]]:
    rows = json_lines(Path(__file__).with_name("search_model_labelled.jsonl"))
    for document in dict.fromkeys(row["document"] for row in rows):
        names = {f"{tool.method} {tool.path}": tool.name for tool in catalogs[document]}
        cases = [
            Case(row["request"], [{names[label] for label in need} for need in row["needs"]])
            for row in rows
            if row["document"] == document
        ]
        yield document, Trial(catalogs[document], cases)


def plain_bm25(tools: Sequence[discovery.Tool]) -> Search:
    """Over the same fields, with names split into words and Chinese into pairs, so that the peer is a fair one."""
    stemmer = Stemmer.Stemmer("english")

    def tokens(texts: list[str]) -> Any:
        spaced = [re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", text) for text in texts]
        paired = [re.sub(r"([\u4e00-\u9fff])(?=([\u4e00-\u9fff])?)", r" \1\2 ", text) for text in spaced]
        return bm25s.tokenize(paired, stopwords="en", stemmer=stemmer, return_ids=False, show_progress=False)

    def words(tool: discovery.Tool) -> str:
        inputs = (f"{item.name} {item.description} {' '.join(item.choices)}" for item in tool.inputs())
        return " ".join([tool.name, tool.method, tool.path, *tool.tags, tool.description, *inputs])

    model = bm25s.BM25()
    model.index(tokens([words(tool) for tool in tools]), show_progress=False)

    def search(query: str, limit: int) -> list[str]:
        return [tools[number].name for number in model.retrieve(tokens([query]), k=limit, show_progress=False)[0][0]]

    return search


def recall(search: Search, cases: list[Case]) -> float:
    shares = []
    for request, needs in cases:
        found = search(request, LIMIT)
        shares.append(statistics.fmean(not need.isdisjoint(found) for need in needs))
    return statistics.fmean(shares)


def report(title: str, cases: list[Case], ours: Search, peer: Search) -> tuple[float, float]:
    recalls = recall(ours, cases), recall(peer, cases)
    print(f"{title:50} {len(cases):8} {recalls[0]:8.3f} {recalls[1]:8.3f}")
    return recalls


def compare(title: str, trial: Trial) -> tuple[float, float]:
    title = f"{title}, {len(trial.tools)} tools"
    return report(title, trial.cases, Index([trial.tools]).search, plain_bm25(trial.tools))


def milliseconds(search: Search, queries: list[str]) -> tuple[float, float]:
    """The median and p99 of this thread's CPU time, which other work on the machine disturbs least."""
    times = []
    for query in queries:
        start = time.thread_time()
        search(query, LIMIT)
        times.append((time.thread_time() - start) * 1000)
    return statistics.median(times), statistics.quantiles(times, n=100, method="inclusive")[98]


def long_messages(tools: Sequence[discovery.Tool], chinese: bool) -> list[str]:
    """Made of the tools' own words, so that nearly every term is in the index."""
    text = " ".join(tool.description for tool in tools if tool.description.isascii() != chinese) * 20
    return [text[start : start + LONGEST_MESSAGE] for start in range(0, 300_000, 3000)]


def main() -> int:
    if not CORPUS.is_dir():
        sys.exit("the ../shared folder of test data is absent")
    print(f"{'recall at 10':50} {'requests':>8} {'Toolway':>8} {'BM25':>8}")
    public = spotify(), bfcl()
    on_spotify, on_bfcl = compare("RestBench Spotify", public[0]), compare("BFCL live_multiple", public[1])
    rows = csv.DictReader((CORPUS / "documents.tsv").read_text("utf-8").splitlines(), delimiter="\t")
    catalogs: dict[str, Sequence[discovery.Tool]] = {
        row["file"]: discovery.load(CORPUS / "documents" / row["file"], discovery.Options(prefix=f"s{number}_")).tools
        for number, row in enumerate(rows)
    }
    held_out = []
    for document, trial in model_labelled(catalogs):
        compare(f"model-labelled, {document}", trial)
        held_out += trial.cases

    services = list(catalogs.values())
    tools = [tool for service in services for tool in service]
    start = time.thread_time()
    index = Index(services)
    built = time.thread_time()
    peer = plain_bm25(tools)
    seconds = built - start, time.thread_time() - built
    report(f"model-labelled, whole corpus, {len(tools)} tools", held_out, index.search, peer)
    tracemalloc.start()
    again = Index(services)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del again
    print(
        f"\nbuilt in {seconds[0]:.2f} CPU s (BM25 {seconds[1]:.2f}); keeps {kept / 1e6:.1f} MB, peak {peak / 1e6:.1f}"
    )

    slowest = []
    for title, queries in {
        "all the requests above": [case.request for case in (*public[0].cases, *public[1].cases, *held_out)],
        "32,000 English characters": long_messages(tools, chinese=False),
        "32,000 mostly Chinese characters": long_messages(tools, chinese=True),
    }.items():
        (median, p99), (peer_median, peer_p99) = milliseconds(index.search, queries), milliseconds(peer, queries)
        print(f"{title:34} median {median:5.1f} ms, p99 {p99:5.1f} (BM25 {peer_median:.1f}, {peer_p99:.1f})")
        slowest.append(p99)
    return int(on_spotify[0] < LEAST_SPOTIFY or on_bfcl[0] < on_bfcl[1] or slowest[0] >= MOST_MILLISECONDS)


if __name__ == "__main__":
    sys.exit(main())
