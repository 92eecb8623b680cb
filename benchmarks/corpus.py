"""Time and peak memory to make each corpus document's tools, one process each: python -m benchmarks.corpus"""

import csv
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
MOST_SECONDS, MOST_MEGABYTES, LEAST_SHARE = 5, 500, 0.995


def measure(file: str) -> dict[str, float]:
    """From before the import until both schemas of every tool exist."""
    start = time.perf_counter()
    import discovery

    catalog = discovery.load(file)
    loaded = time.perf_counter() - start
    tools = sum(bool(tool.schema and tool.compact_schema) for tool in catalog.tools)
    seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
    for skipped in catalog.skipped:
        print(f"skipped {skipped.method} {skipped.path}: {skipped.reason}", file=sys.stderr)
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return {"tools": tools, "load": loaded, "all": seconds, "cpu": time.process_time(), "megabytes": megabytes}


def main() -> int:
    if not CORPUS.is_dir():
        sys.exit("the ../shared folder of test data is absent")
    rows = list(csv.DictReader((CORPUS / "documents.tsv").read_text("utf-8").splitlines(), delimiter="\t"))
    results = []
    print(f"{'document':48} {'tools':>11} {'load s':>7} {'+schemas':>8} {'CPU s':>6} {'MB':>5}")
    for row in rows:
        command = [sys.executable, "-m", "benchmarks.corpus", str(CORPUS / "documents" / row["file"])]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        results.append(result)
        costs = "{load:7.2f} {all:8.2f} {cpu:6.2f} {megabytes:5.0f}".format_map(result)
        print(f"{row['file']:48} {result['tools']:5}/{row['operations']:5} {costs}", flush=True)
    tools, operations = sum(result["tools"] for result in results), sum(int(row["operations"]) for row in rows)
    seconds, megabytes = (max(result[key] for result in results) for key in ("load", "megabytes"))
    print(f"{tools} of {operations} operations are tools ({tools / operations:.2%})")
    print(f"slowest load {seconds:.2f} s, highest peak {megabytes:.0f} MB")
    return int(seconds > MOST_SECONDS or megabytes > MOST_MEGABYTES or tools < LEAST_SHARE * operations)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1])))
    else:
        sys.exit(main())
