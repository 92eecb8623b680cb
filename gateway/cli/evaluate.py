"""`toolway eval`. It imports the evaluation's modules only when it runs, so that other commands start no slower."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.app import logs
from gateway.auth.callers import LOCAL
from gateway.cli import options
from gateway.cli.sources import require_usable
from gateway.cli.terminal import INTERRUPTED, say, say_json, stop_signal, unless_stopped
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings

if TYPE_CHECKING:
    from gateway.evaluation.bench import Variant
    from gateway.evaluation.results import Results

_CHANGES = ("agent", "model", "prompt")


def evaluate(
    files: Annotated[list[Path], typer.Argument(help="YAML files of cases.", metavar="FILE...")],
    repeat: Annotated[int, typer.Option(min=1, max=1000, help="How often to run each case.")] = 1,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML to this file.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write a report to this file, as one page.")] = None,
    against: Annotated[
        list[str] | None, typer.Option(help="Compare with agent=NAME, model=NAME or prompt=NAME of the settings.")
    ] = None,
    live_reads: Annotated[
        bool, typer.Option("--live-reads", help="Send the reads that have no reply in their case to the services.")
    ] = False,
    concurrency: Annotated[int, typer.Option(min=1, max=64, help="How many cases may run at once.")] = 1,
    agent: Annotated[str, typer.Option(help="The agent for cases that name none.")] = "default",
    prompt: Annotated[str | None, typer.Option(help="The prompt version. [default: the one with most weight]")] = None,
    source: Annotated[list[str] | None, typer.Option(help=options.SOURCE_HELP)] = None,
    role: options.Roles = None,
    tenant: options.Tenant = LOCAL.tenant,
    model: options.Model = None,
    model_url: options.ModelUrl = None,
    base_url: options.BaseUrl = None,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Run cases through an agent and check what it does. No write is sent."""
    from gateway.evaluation import reports
    from gateway.evaluation.bench import Variant

    settings = options.settings_from(
        config, source or [], data_dir=data_dir, base_url=base_url, model=model, model_url=model_url
    )
    logs.show_only_warnings()
    caller = options.local_caller(tenant, role)
    baseline = Variant(f"{agent}, prompt={prompt}" if prompt else agent, caller, agent, prompt=prompt)
    variants = [baseline, _changed(baseline, against)] if against else [baseline]
    outputs = [(path, render) for path, render in ((junit, reports.as_junit), (html, reports.as_html)) if path]
    for path, _ in outputs:
        _check_output(path, files)
    sides = asyncio.run(_run(settings, files, variants, repeat, concurrency, live_reads))
    if as_json:
        say_json(reports.as_json(sides))
    else:
        say("\n".join(reports.as_text(sides)))
    for path, render in outputs:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render(sides), "utf-8")
        except OSError as error:
            raise SettingsError(f"{path}: {error.strerror}") from None
    raise typer.Exit(0 if all(side.share == 1 for side in sides) else 1)


def _changed(baseline: "Variant", against: Sequence[str]) -> "Variant":
    changes: dict[str, str] = {}
    for kind, _, name in (each.partition("=") for each in against):
        if kind not in _CHANGES or not name or kind in changes:
            raise SettingsError("--against takes agent=NAME, model=NAME or prompt=NAME, each at most once")
        changes[kind] = name
    # Another agent has its own prompt versions.
    prompt = changes.get("prompt", None if "agent" in changes else baseline.prompt)
    label = ", ".join(against)
    return replace(baseline, label=label, only_agent=changes.get("agent"), model=changes.get("model"), prompt=prompt)


def _check_output(path: Path, files: Sequence[Path]) -> None:
    """Refuse a report's path before the run, which may be long and cost money."""
    if path.resolve() in map(Path.resolve, files):
        raise SettingsError(f"{path} holds cases, and a report would replace them")
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    is_right_kind = not path.is_dir() if nearest == path else nearest.is_dir()
    if not is_right_kind or not os.access(nearest, os.W_OK):
        raise SettingsError(f"{path}: a report cannot be written there")


async def _run(
    settings: Settings, files: list[Path], variants: list["Variant"], repeat: int, concurrency: int, live_reads: bool
) -> list["Results"]:
    from gateway.evaluation.bench import open_bench
    from gateway.evaluation.cases import read_cases
    from gateway.evaluation.results import planned, run_trials

    written, faults = read_cases(files)
    if not written:
        raise SettingsError(faults)
    stop, sides = stop_signal(), []
    async with contextlib.AsyncExitStack() as stack:
        for variant in variants:
            bench = await stack.enter_async_context(open_bench(settings, variant, live_reads))
            require_usable(bench.gateway.registry)
            results, unfit = planned(bench, written)
            sides.append((bench, results))
            faults += unfit
        if faults:
            raise SettingsError(dict.fromkeys(faults))
        total, hidden = repeat * len(written) * len(sides), not sys.stderr.isatty()
        with typer.progressbar(length=total, show_pos=True, file=sys.stderr, hidden=hidden) as bar:
            trials = asyncio.create_task(run_trials(sides, repeat, concurrency, lambda: bar.update(1)))
            await unless_stopped(stop, trials)
        if stop.is_set():
            await asyncio.wait([trials])
            raise typer.Exit(INTERRUPTED)
    return [results for _, results in sides]
