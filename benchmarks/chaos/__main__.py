"""Send SIGKILL to real gateways at seeded moments while conversations write to a counting service.

The model is scripted. The seed fixes what users ask for and the moments of the kills, but not the scheduler.
Exits with 1 on any broken promise, or if no kill caught a write in doubt. `--scenario unprotected` has to fail.
"""

import argparse
import asyncio
import collections
import contextlib
import dataclasses
import json
import math
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.chaos.processes import postgres_server
from benchmarks.chaos.trial import SCENARIOS, run_trial


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("store", choices=["sqlite", "postgres"])
    parser.add_argument("--kills", type=int, default=200, help="of gateways, spread over the scenarios")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS, help="by default, all but unprotected")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new folder in which to leave the logs")
    options = parser.parse_args()
    names = options.scenario or [name for name in SCENARIOS if name != "unprotected"]
    passed = True
    with contextlib.ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(postgres_server()) if options.store == "postgres" else None
        for name in names:
            started, kills = time.monotonic(), math.ceil(options.kills / len(names))
            report = asyncio.run(run_trial(folder / name, name, kills, options.seed, postgres))
            if not report.caught_in_doubt:
                report.faults.append("no kill caught a write in doubt, so this run shows nothing")
            kinds = collections.Counter(fault.partition(":")[0] for fault in report.faults)
            figures = dataclasses.asdict(report) | {"faults": kinds}
            print(f"{options.store} {name}, {time.monotonic() - started:.0f} s: {json.dumps(figures)}", flush=True)
            for fault in report.faults[:20]:
                print(f"  {fault}", flush=True)
            passed &= not report.faults
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
