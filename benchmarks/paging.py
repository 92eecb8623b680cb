"""How many of the corpus's list operations have paging that is recognised: python -m benchmarks.paging [--sample]

A list operation is a GET whose documented reply is a list, or an object in which `all_items` would find one. It is
recognised if an argument moves through the list, or the documented reply has a field for the next page. `Link` headers
are known only at run time, and are not counted. `--sample` prints the operations that the model-labelled file judges.
"""

import collections
import csv
import random
import sys
from pathlib import Path
from typing import Any

import discovery
from gateway.domain.outline import outline
from gateway.settings.tools import Paging
from gateway.sources.paging import Reply, find_controls, find_page

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
LABELS = Path(__file__).with_name("paging_model_labelled.tsv")
SAMPLE = 50


def as_reply(sketch: Any) -> Any:
    """A reply of this shape in which every text is a link, so that a field for the next page shows."""
    if isinstance(sketch, dict):
        return {key: as_reply(inner) for key, inner in sketch.items()}
    return [{}] if isinstance(sketch, list) else "?next=1" if str(sketch).startswith("string") else None


def verdict(tool: discovery.Tool) -> str | None:
    """None if it is no list operation."""
    if tool.method != "GET" or not (schema := tool.response and tool.response.schema):
        return None
    controls = find_controls(tool.schema, Paging())
    page = find_page(Reply({}, {}, as_reply(outline(schema))), controls, Paging())
    if page is None or page.items is None:
        return None
    moving = ["link"] * bool(page.link) + [".".join(control.path) for control in controls.positions]
    return " ".join(moving) or ("size only" if controls.size else "none")


def main() -> None:
    found = {}
    for row in csv.DictReader((CORPUS / "documents.tsv").read_text("utf-8").splitlines(), delimiter="\t"):
        for tool in discovery.load(CORPUS / "documents" / row["file"]).tools:
            if kind := verdict(tool):
                found[row["file"], tool.path] = kind, tool
    kinds = collections.Counter(kind if kind in ("none", "size only") else "recognised" for kind, _ in found.values())
    print(f"{len(found)} list operations: {dict(kinds)}")
    if "--sample" in sys.argv:
        for wanted in (True, False):
            among = [key for key, (kind, _) in found.items() if (kind not in ("none", "size only")) is wanted]
            for key in random.Random(1).sample(among, SAMPLE):
                kind, tool = found[key]
                print(*key, kind, " ".join(tool.schema.get("properties", ())), sep="\t")
        return
    judged: collections.Counter[tuple[bool, str]] = collections.Counter()
    for row in csv.DictReader(LABELS.read_text("utf-8").splitlines(), delimiter="\t"):
        kind = found.get((row["file"], row["path"]), ("none",))[0]
        judged[kind not in ("none", "size only"), row["paged"]] += 1
    print(f"of the labelled ones that are recognised, {judged[True, 'yes']} are paged and {judged[True, 'no']} are not")
    print(f"of the others, {judged[False, 'yes']} are paged and {judged[False, 'no']} are not")


if __name__ == "__main__":
    main()
