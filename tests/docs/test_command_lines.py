"""Command lines in the manual are held to the real commands. None is run."""

import re
import shlex
from enum import EnumType
from typing import Literal, get_args, get_origin

import pytest
import typer.main

from gateway.cli.commands import app
from sidecar.proxy.command import sidecar
from tests.support.manual import PAGES, blocks, code_spans

TOOLWAY = typer.main.get_command(app)
TOOLWAY.commands["sidecar"] = typer.main.get_command(sidecar)
PLACEHOLDER = re.compile(r"[A-Z_]+(\.\.\.)?")


def command_lines(page):
    """The words after `toolway`, up to a pipe, a redirection or a comment, without the brackets of a synopsis."""
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    for line in lines + code_spans(page):
        if match := re.match(r"(?:\.venv/bin/)?toolway (.*?)(?: [|>] .*)?$", line):
            yield [word.strip("[]") for word in shlex.split(match[1], comments=True)]


def flags(command):
    return {flag: option for option in command.params for flag in option.opts if flag.startswith("-")}


def choices(taker):
    annotation = taker.type_descriptor.annotation
    if isinstance(annotation, EnumType):
        return {member.value for member in annotation}
    return set(get_args(annotation)) if get_origin(annotation) is Literal else None


def faults(words):
    command, words = TOOLWAY, list(words)
    if PLACEHOLDER.fullmatch(words[0]):
        return
    if not words[0].startswith("-") and not (command := TOOLWAY.commands.get(words.pop(0))):
        yield "no such command"
        return
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    while words:
        word = words.pop(0)
        if word.startswith("-"):
            if not (taker := flags(command).get(word)):
                yield f"no flag {word}"
            if not taker or taker.is_flag or not words:
                continue
            word = words.pop(0)
        elif arguments:
            taker = arguments[0] if arguments[0].nargs < 0 else arguments.pop(0)
        else:
            yield f"no place for {word}"
            continue
        if (allowed := choices(taker)) and not set(word.split("|")) <= allowed:
            yield f"no choice {word}"


@pytest.mark.parametrize("page", PAGES)
def test_every_command_line_uses_real_commands_and_flags(page):
    assert [(" ".join(words), fault) for words in command_lines(page) for fault in faults(words)] == []


@pytest.mark.parametrize(
    "line",
    [
        "talk",
        "serve --model-key K",
        "keys renew",
        "tools --format xml",
        "demo shop",
        "--verbose",
        "sidecar --mode open",
    ],
)
def test_a_wrong_command_line_is_found(line):
    assert list(faults(line.split()))


@pytest.mark.parametrize("name", TOOLWAY.commands)
def test_every_command_and_argument_has_help(name):
    command = TOOLWAY.commands[name]
    assert command.help
    assert [each.name for each in command.params if not each.help] == []
