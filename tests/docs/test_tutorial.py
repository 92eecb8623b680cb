"""Follows the tutorial's own commands, edits and page, with real processes and Chromium. Only the ports differ."""

import contextlib
import json
import re
import shlex
import sys

import httpx
import pytest
from playwright.async_api import expect

from tests.support.browser import chromium
from tests.support.commands import TOOLWAY, run_toolway, started
from tests.support.harness import Client
from tests.support.manual import blocks, code_spans
from tests.support.programs import find_program
from tests.support.sockets import eventually, free_port

pytestmark = pytest.mark.real

PAGE = "docs/tutorial.md"


async def test_the_tutorial_leads_from_a_document_to_an_approved_write_on_ones_own_page(tmp_path):
    ports = {usual: str(free_port()) for usual in ("8000", "8080", "3000")}
    programs = {"toolway": TOOLWAY, "python": [sys.executable], "curl": [find_program("curl"), "--noproxy", "*"]}

    def local(text):
        return re.sub(rf"\b({'|'.join(ports)})\b", lambda match: ports[match[0]], text)

    def lines(language):
        return [local(line) for block in blocks(PAGE, language) for line in block.splitlines()]

    def quoted(start):
        [span] = [span for span in code_spans(PAGE) if span.startswith(start)]
        return local(span)

    def command(start):
        [line] = [line for line in lines("sh") if line.startswith(start)]
        program, *words = shlex.split(line)
        followed.add(line)
        return programs[program], words

    async def run(start):
        program, words = command(start)
        ended = await run_toolway(tmp_path, *words, program=program)
        assert ended.status == 0, ended.err
        return ended.out

    @contextlib.asynccontextmanager
    async def running(start, port, probe, *more):
        program, words = command(start)
        async with (
            started(tmp_path, *words, *more, program=program) as process,
            Client(f"http://127.0.0.1:{ports[port]}") as client,
        ):

            async def answers():
                assert process.process.returncode is None, process.err
                with contextlib.suppress(httpx.TransportError):
                    return (await client.get(probe)).status_code == 200

            await eventually(answers, 60)
            yield process

    async def status():
        return json.loads(await run("curl http"))["status"]

    followed = set()
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(running("python -m openapi_samples", "8000", "/openapi.json"))
        await run("curl -o")
        listed = await run("toolway tools")
        assert re.search(r"get_order +read", listed) and re.search(r"cancel_order +write", listed)
        printed = await run("toolway init")

        settings = (tmp_path / "toolway.yaml").read_text().replace(":3000", f":{ports['3000']}")
        for suggestion in (line for line in lines("text") if line.startswith("#")):
            assert suggestion in settings
            settings = settings.replace(suggestion, suggestion[1:])
        models, script = blocks(PAGE, "yaml")
        (tmp_path / "toolway.yaml").write_text(settings.replace("models:\n", models))
        (tmp_path / "script.yaml").write_text(script)
        printed += await run("toolway check")
        gateway = await stack.enter_async_context(running("toolway serve", "8080", "/readyz", "--port", ports["8080"]))
        await gateway.printed("listening on .*\n")
        assert {line for line in lines("text") if line[0] != "#"} <= set((printed + gateway.out).splitlines())

        (tmp_path / "site").mkdir()
        (tmp_path / "site/index.html").write_text("\n".join(lines("html")))
        await stack.enter_async_context(running("python -m http.server", "3000", "/"))
        page = await (await stack.enter_async_context(chromium())).new_page()
        await page.goto(local("http://127.0.0.1:3000/"))
        await page.get_by_role("textbox").fill(quoted("Cancel order"))
        await page.get_by_role("button", name="Send").click()

        for text in ("Needs approval", quoted("POST ")):
            await expect(page.get_by_text(text).first).to_be_visible(timeout=30_000)
        assert await status() == "paid"
        await page.get_by_role("button", name="Approve").click()
        for text in (quoted("cancel_order is"), "That is all for order 42."):
            await expect(page.get_by_text(text).first).to_be_visible(timeout=30_000)
        assert await status() == "cancelled"

    installing = blocks(PAGE, "sh")[0].splitlines()
    assert followed == set(lines("sh")) - set(installing)
