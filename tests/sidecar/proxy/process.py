"""`python -m sidecar` as a real process."""

import contextlib
import sys

from tests.support.commands import started
from tests.support.sockets import serving


@contextlib.asynccontextmanager
async def sidecar_process(folder, issuer, upstream, *arguments, env=None):
    """Yield the command, with its `url`. It trusts `issuer`, and its audience is `shop`."""
    async with serving(issuer, lifespan="off") as jwks_url:
        needed = ("--upstream", upstream, "--audience", "shop", "--jwks", jwks_url, "--port", 0)
        async with started(folder, *needed, *arguments, env=env, program=(sys.executable, "-m", "sidecar")) as command:
            command.url = (await command.printed(r'"listening", "url": "(.+?)"'))[1]
            yield command
