"""`toolway keys`."""

import math
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gateway.auth import keys as ring
from gateway.cli import options
from gateway.cli.terminal import say
from gateway.domain.text import moment
from gateway.settings.base import SettingsError


class KeyAction(StrEnum):
    """What the command does to the key file."""

    show = "show"
    generate = "generate"
    rotate = "rotate"


def keys(
    action: Annotated[KeyAction, typer.Argument(help="What to do with the key file.")] = KeyAction.show,
    stdout: Annotated[bool, typer.Option("--stdout", help="Print the new private key file and write nothing.")] = False,
    after: Annotated[
        int, typer.Option(min=0, max=366 * 86400, help="Seconds until a rotated key signs; every replica must have it.")
    ] = 300,
    file: Annotated[Path | None, typer.Option(help="The key file. [default: the one that the settings name]")] = None,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Show, generate or rotate the keys that sign X-Agent-Context."""
    if stdout and action is KeyAction.show:
        raise SettingsError("--stdout goes with generate or rotate")
    if stdout and action is KeyAction.generate:
        sys.stdout.write(ring.file_text([ring.new_key()]))
        return
    path = file or ring.key_path(options.settings_from(config, data_dir=data_dir))
    if action is KeyAction.generate:
        if not ring.create(path):
            raise SettingsError(f"{path} already exists: `toolway keys rotate` changes the key with no failed request")
    elif not path.exists():
        if action is KeyAction.rotate:
            raise SettingsError(f"{path} does not exist: `toolway keys generate` makes it")
        say(f"There is no key at {path} yet. `toolway keys generate` makes one.")
        return
    elif action is KeyAction.rotate:
        rotated = ring.rotated(ring.read_keys(path), after)
        if stdout:
            sys.stdout.write(ring.file_text(rotated))
            return
        ring.replace(path, rotated)
    held = ring.read_keys(path)
    say(str(path))
    for key in held:
        start = f"  signs from {moment(key.signs_from)}" if math.isfinite(key.signs_from) else ""
        say(f"  {key.signer.kid}  {ring.state(key, held, time.time())}{start}")
