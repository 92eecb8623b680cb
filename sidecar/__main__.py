"""`python -m sidecar`: the same command as `toolway sidecar`."""

import typer

from sidecar.proxy.command import sidecar

if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(sidecar)
    app()
