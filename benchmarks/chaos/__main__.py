"""Kill, freeze and cut off real gateways and their database while users write, plan and undo at a counting service.

The model is scripted. The seed fixes what users ask for and the order and length of the faults, but not the scheduler.
Exits with 1 on any broken promise, or if no fault caught a write in doubt. `--scenario unprotected` has to fail.
"""

import argparse
import asyncio
import collections
import contextlib
import dataclasses
import json
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from benchmarks.chaos.faults import deal
from benchmarks.chaos.processes import postgres_server
from benchmarks.chaos.trial import SCENARIOS, Report, run_trial

# Two replicas take two faults at a time, so with these shares all trials last about as long.
_SHARES = {"postgres": 3, "sqlite": 2}
_EXAMPLES_OF_A_KIND = 3


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("stores", nargs="+", choices=_SHARES)
    parser.add_argument("--faults", type=int, default=200, help="in all, spread over the stores and scenarios")
    parser.add_argument("--jobs", type=int, default=1, help="trials at a time; scenarios repeat to fill them")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS, help="by default, all but unprotected")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder in which to leave the logs")
    options = parser.parse_args()
    names = options.scenario or [name for name in SCENARIOS if name != "unprotected"]
    pairs = [(store, name) for store in _SHARES if store in options.stores for name in names]
    counts = _spread(options.faults, pairs, options.jobs, options.seed)
    started, reports = time.monotonic(), []
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(options.jobs) as pool:
        folder = (options.keep or Path(scratch)).resolve()
        running = {pool.submit(_run, folder, *trial, count): trial for trial, count in counts.items()}
        for future in as_completed(running):
            reports.append(report := future.result())
            _show("{} {}, seed {}".format(*running[future]), time.monotonic() - started, report)
            _show_examples(report)
    _show("in all", time.monotonic() - started, _total(reports))
    return 1 if any(report.broken for report in reports) else 0


def _spread(faults: int, pairs: list[tuple[str, str]], jobs: int, seed: int) -> dict[tuple[str, str, int], int]:
    """The number of faults for each store, scenario and seed."""
    trials = [(*pairs[number % len(pairs)], seed + number // len(pairs)) for number in range(max(jobs, len(pairs)))]
    turns = [trial for turn in range(max(_SHARES.values())) for trial in trials if turn < _SHARES[trial[0]]]
    return collections.Counter(turns[number % len(turns)] for number in range(faults))


def _run(folder: Path, store: str, name: str, seed: int, count: int) -> Report:
    folder /= f"{store}-{name}-{seed}"
    faults = deal(count, SCENARIOS[name].targets(store == "postgres"), f"{seed} {store} {name}")
    try:
        with postgres_server() if store == "postgres" else contextlib.nullcontext() as postgres:
            report = asyncio.run(run_trial(folder, name, faults, seed, postgres))
    except Exception:
        # The other trials' reports are still worth having.
        return Report(broken=[f"no result: {traceback.format_exc()}"])
    if not report.caught_in_doubt:
        report.broken.append("no proof: no fault caught a write in doubt, so this trial shows little")
    (folder / "report.json").write_text(json.dumps(dataclasses.asdict(report), indent=1))
    return report


def _total(reports: list[Report]) -> Report:
    total = Report()
    for report in reports:
        for name, value in vars(report).items():
            so_far = getattr(total, name)
            if isinstance(value, dict):
                so_far, value = collections.Counter(so_far), collections.Counter(value)
            setattr(total, name, so_far + value)
    return total


def _show(title: str, seconds: float, report: Report) -> None:
    figures = vars(report) | {"broken": collections.Counter(map(_kind, report.broken))}
    print(f"{title}, {sum(report.faults.values())} faults, {seconds:.0f} s: {json.dumps(figures)}", flush=True)


def _show_examples(report: Report) -> None:
    shown: collections.Counter[str] = collections.Counter()
    for broken in report.broken:
        shown[_kind(broken)] += 1
        if shown[_kind(broken)] <= _EXAMPLES_OF_A_KIND:
            print(f"  {broken}", flush=True)


def _kind(broken: str) -> str:
    return broken.partition(":")[0]


if __name__ == "__main__":
    sys.exit(main())
