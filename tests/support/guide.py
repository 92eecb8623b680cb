"""Follows a guide as its reader does: saves its files, pastes its commands, and compares what they print.

A file is a block whose first line is a comment with its name. A `json` or `text` block that is the next block after a
command, under the same heading, is what the command prints. In such a block, `...` stands for any text.
"""

import contextlib
import json
import os
import re
import socket
import sys
from pathlib import Path

import httpx

from tests.support.commands import run_toolway, started
from tests.support.harness import Client
from tests.support.manual import sections
from tests.support.programs import find_program
from tests.support.sockets import eventually

PORTS = ("3000", "8000", "8080", "8081", "8082", "9000")
MODEL_PORT = "11434"
BASH = ("bash", "-e", "-o", "pipefail", "-c")


def free_ports():
    with contextlib.ExitStack() as stack:
        return [str(stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]) for _ in PORTS]


def pattern(shown):
    """Finds `shown` however its lines are broken or its columns padded."""
    return ".*?".join(r"\s+".join(map(re.escape, part.split())) for part in shown.split("..."))


def json_values(text):
    values, decoder = [], json.JSONDecoder()
    while text := text.lstrip():
        value, end = decoder.raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def is_shown_as(shown, value):
    if isinstance(shown, dict) and isinstance(value, dict):
        return shown.keys() == value.keys() and all(is_shown_as(shown[key], value[key]) for key in shown)
    if isinstance(shown, list) and isinstance(value, list):
        return len(shown) == len(value) and all(map(is_shown_as, shown, value))
    if isinstance(shown, str) and isinstance(value, str):
        return bool(re.fullmatch(pattern(shown), value, re.DOTALL))
    return shown == value


class Reader:
    """Only the ports differ from the page, and the model is scripted."""

    def __init__(self, page, world, stack):
        self.folder, self.model, self._stack = world.folder, world.model, stack
        self.ports = dict(zip(PORTS, free_ports(), strict=True)) | {MODEL_PORT: world.model_url.rpartition(":")[2]}
        path = [Path(sys.executable).parent, *(find_program(name).parent for name in ("curl", "jq", "openssl"))]
        self.env = {"PATH": os.pathsep.join([*map(str, path), os.environ["PATH"]]), "no_proxy": "*", "NO_PROXY": "*"}
        self.sections = {
            name: [token for token in tokens if token.type == "fence"]
            for name, tokens in sections(f"docs/guides/{page}").items()
        }
        self.unread = [fence for fences in self.sections.values() for fence in fences]

    def local(self, text):
        return re.sub(rf"\b({'|'.join(self.ports)})\b", lambda match: self.ports[match[0]], text)

    def url(self, port):
        return f"http://127.0.0.1:{self.ports[port]}"

    async def client(self, port, token=None):
        return await self._stack.enter_async_context(Client(self.url(port), token))

    def block(self, words, under=None):
        """The one block that has these words."""
        return self._take(self._find(words, under)[0])

    def save(self, name, under=None):
        self.write(name, self.block(f" {name}\n", under))

    def read(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    def write(self, name, text):
        """In one step, since a running gateway follows its settings file."""
        (self.folder / ".draft").write_text(text, encoding="utf-8")
        (self.folder / ".draft").replace(self.folder / name)

    async def run(self, words, under=None):
        """Paste a block into the shell, and return what it prints."""
        command, after = self._find(words, under)
        printed = await self.shell(self._take(command))
        if after and after.info == "json":
            assert is_shown_as(json_values(self._take(after)), json_values(printed)), printed
        elif after and after.info == "text":
            assert re.fullmatch(pattern(self._take(after)), printed.strip(), re.DOTALL), printed
        return printed

    async def start(self, words, *ports, under=None):
        """Paste a block whose lines that end in `&` begin to listen on these ports."""
        waiting = list(ports)
        for line in self.block(words, under).replace("\\\n", " ").splitlines():
            if line.endswith("&"):
                await self._serve(line.removesuffix("&"), waiting.pop(0))
            else:
                await self.shell(line)
        assert not waiting

    async def shell(self, script):
        """The variables that a script sets are kept for the next."""
        before, after = "set -a; env -0 > .before\n", "\nenv -0 > .after"
        ended = await run_toolway(self.folder, before + script + after, program=BASH, env=self.env)
        assert ended.status == 0, f"{script}\n{ended.out}\n{ended.err}"
        old, new = (set(self.read(name).split("\0")) for name in (".before", ".after"))
        self.env |= dict(entry.split("=", 1) for entry in new - old)
        return ended.out

    async def logged(self, name, shown):
        """Wait until a server's log has this text."""
        try:
            await eventually(lambda: re.search(pattern(shown), self.read(name), re.DOTALL), 30)
        except TimeoutError:
            raise AssertionError(f"{name} lacks {shown!r}:\n{self.read(name)}") from None

    async def _serve(self, line, port):
        # The page leaves out a port that is the program's default. Node takes its port from the code.
        if self.ports[port] not in line and not line.startswith("node "):
            line += f" --port {self.ports[port]}"
        running = started(self.folder, f"exec {line}", program=BASH, env=self.env)
        command = await self._stack.enter_async_context(running)
        client = await self.client(port)

        async def answers():
            assert command.process.returncode is None, [log.read_text() for log in self.folder.glob("*.log")]
            with contextlib.suppress(httpx.TransportError):
                return (await client.get("/readyz")).status_code != 503

        await eventually(answers, 60)

    def _find(self, words, under):
        [found] = [
            (fence, after)
            for name, fences in self.sections.items()
            for fence, after in zip(fences, [*fences[1:], None], strict=False)
            if words in fence.content and under in (None, name)
        ]
        return found

    def _take(self, fence):
        self.unread = [each for each in self.unread if each is not fence]
        return self.local(fence.content)


@contextlib.asynccontextmanager
async def reading(page, world, only=None):
    """Fails at the end if a block of the page, or of the sections in `only`, was passed over."""
    async with contextlib.AsyncExitStack() as stack:
        reader = Reader(page, world, stack)
        yield reader
    due = [fence for name in only or reader.sections for fence in reader.sections[name]]
    assert [fence.content for fence in due if fence in reader.unread] == []
