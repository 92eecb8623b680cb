"""`toolway demo`."""

from typing import Annotated

import typer

from gateway.cli import options
from gateway.cli.serve import Dev


def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit after the conversation.")] = False,
    port: Annotated[int | None, typer.Option(help="[default: 8080, or any free port]")] = None,
    model: options.Model = None,
    model_url: options.ModelUrl = None,
    dev: Dev = False,
) -> None:
    """Start a sample shop and the gateway, and play a short conversation."""
    from gateway.cli import server
    from gateway.cli.demo_play import run_demo

    raise typer.Exit(server.run(run_demo(once, port, model, model_url, dev)))
