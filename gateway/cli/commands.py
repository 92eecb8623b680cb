"""The gateway's commands, and how their errors end the process."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from gateway.cli import (
    archive,
    call,
    case,
    chat,
    check,
    demo,
    diff,
    erase,
    evaluate,
    init,
    keys,
    log,
    schema,
    serve,
    tools,
)
from gateway.cli.terminal import complain
from gateway.domain.errors import Problem
from gateway.settings.base import SettingsError
from gateway.store.archive.objects import Damaged
from gateway.store.database import StoreUnavailable
from sidecar.proxy import command as sidecar

app = typer.Typer(
    help="Let a language model use the services that you already run.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(init.init)
app.command()(serve.serve)
app.command()(tools.tools)
app.command()(call.call)
app.command()(chat.chat)
app.command()(check.check)
app.command()(log.log)
app.command()(keys.keys)


app.command()(archive.archive)
app.command()(diff.diff)
app.command()(erase.erase)
app.command("eval")(evaluate.evaluate)
app.command()(case.case)
app.command()(schema.schema)
app.command("sidecar")(sidecar.run)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"toolway {version('toolway')}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def run() -> None:
    try:
        app()
    except SettingsError as error:
        for fault in error.faults:
            complain(fault)
        sys.exit(2)
    except StoreUnavailable as error:
        complain(f"the store is unavailable: {error}")
        sys.exit(1)
    except Damaged as error:
        complain(str(error))
        sys.exit(1)
    except Problem as problem:
        complain(problem.detail)
        sys.exit(1)
