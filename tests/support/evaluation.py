"""Runs `toolway eval` and `toolway case` in this process, on a thread beside the test's servers."""

import asyncio
import json

import pytest
import yaml
from typer.testing import CliRunner

from gateway.cli import evaluate
from gateway.cli.commands import app


async def toolway(world, *arguments, **settings):
    config = world.folder / "toolway.yaml"
    config.write_text(yaml.safe_dump(world.settings(**settings)))
    with pytest.MonkeyPatch.context() as patch:
        # Only the main thread may handle signals, and the logs' settings would outlive the test.
        patch.setattr(evaluate, "stop_signal", asyncio.Event)
        patch.setattr(evaluate.logs, "configure", lambda **_: None)
        line = [*map(str, arguments), "--config", str(config)]
        return await asyncio.to_thread(CliRunner().invoke, app, line, catch_exceptions=False)


async def evaluated(world, cases, *arguments, **settings):
    """The JSON results of the cases, which are YAML text, with the exit status as `status`."""
    (path := world.folder / "cases.yaml").write_text(cases, "utf-8")
    ended = await toolway(world, "eval", path, "--json", *arguments, **settings)
    return json.loads(ended.stdout[ended.stdout.index("{\n") :]) | {"status": ended.exit_code}


def failures(results):
    return [case["trials"][0]["failures"] for case in results["cases"]]
