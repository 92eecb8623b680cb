"""Git's own traffic, and a signed call, through the proxy in front of a real Gitea."""

import json
import random

import httpx
import pytest

from tests.sidecar.conftest import Issuer
from tests.sidecar.proxy.process import sidecar_process
from tests.support.commands import started
from tests.support.gitea import running_gitea
from tests.support.programs import find_program

pytestmark = pytest.mark.real

GIT_ENV = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0", "no_proxy": "*"}


async def git(folder, *arguments):
    program = [find_program("git"), "-c", "user.name=sample", "-c", "user.email=sample@example.com"]
    async with started(folder, *arguments, program=program, env=GIT_ENV) as command:
        ended = await command.ended()
    assert ended.status == 0, ended.err


async def test_clone_and_push_work_in_optional_mode(tmp_path):
    # Past git's 1 MiB buffer, so that the push is chunked.
    issuer, ledger = Issuer(), random.Random(1).randbytes(8 * 2**20)
    with running_gitea(tmp_path) as gitea:
        async with (
            sidecar_process(tmp_path, issuer, gitea.url, "--mode", "optional") as proxy,
            httpx.AsyncClient(base_url=proxy.url, auth=(gitea.user, gitea.password), trust_env=False) as client,
        ):
            path, headers = "/api/v1/user/repos", {"Content-Type": "application/json"}
            body = json.dumps({"name": "ledger", "private": True, "auto_init": True}).encode()
            headers |= issuer.headers("POST", path, headers.items(), body)
            assert (await client.post(path, headers=headers, content=body)).status_code == 201

            remote = proxy.url.replace("//", f"//{gitea.user}:{gitea.password}@") + f"/{gitea.user}/ledger.git"
            await git(tmp_path, "clone", remote, "first")
            (tmp_path / "first/账本.bin").write_bytes(ledger)
            for step in (["add", "."], ["commit", "-m", "Add the ledger"], ["push"]):
                await git(tmp_path / "first", *step)
            await git(tmp_path, "clone", remote, "second")
            ended = await proxy.stop()

    assert (tmp_path / "second/账本.bin").read_bytes() == ledger
    assert (ended.status, "git-receive-pack" in ended.err, gitea.password in ended.err) == (0, True, False)
