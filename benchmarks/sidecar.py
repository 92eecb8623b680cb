"""What the proxy costs: CPU for each signed request, beside a bare relay in the same run, and peak memory.

The relay is uvicorn and aiohttp with no checks, log or metrics. The checking relay adds only the two costs that no
tuning removes: it checks the signature, and opens a connection for each write. All run as processes in front of one
service and take turns with the same requests. Linux only. Usage: python -m benchmarks.sidecar [REQUESTS]
"""

import statistics
import sys
import tempfile
from pathlib import Path

import aiohttp
import uvicorn
from starlette.types import Receive, Scope, Send

from benchmarks.measuring import ROOT, Program, cpu_each, free_port, running

ROUNDS = 5
CONNECTIONS = 16
BODY = b'{"note": "%b"}' % (b"x" * 500)
IDENTITY = {"iss": "toolway", "aud": "shop", "sub": "user-1", "tenant": "acme", "roles": ["support"]}
CALL = {"act": {"sub": "desk"}, "conversation": "c" * 22, "trace": "a" * 32, "tool": "get_order", "call": "k" * 22}


async def run_relay(kind: str, upstream: str, port: int) -> None:
    async def relay(scope: Scope, receive: Receive, send: Send) -> None:
        body = b""
        while True:
            message = await receive()
            body += message["body"]
            if not message["more_body"]:
                break
        headers = [(name.decode(), value.decode()) for name, value in scope["headers"]]
        if kind == "checking":
            signed, _, signature = dict(scope["headers"])[b"x-agent-context"].rpartition(b".")
            assert key.Algorithm.verify(signed, key.key, jwt.utils.base64url_decode(signature))
            headers += [("connection", "close")] if body else []
        async with session.request(scope["method"], upstream + scope["path"], headers=headers, data=body or None) as r:
            kept = [pair for pair in r.raw_headers if pair[0] != b"Connection"] if kind == "checking" else r.raw_headers
            await send({"type": "http.response.start", "status": r.status, "headers": kept})
            await send({"type": "http.response.body", "body": await r.read()})

    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        if kind == "checking":
            import jwt

            key = jwt.PyJWK((await (await session.get(f"{upstream}/keys")).json())["keys"][0])
        config = uvicorn.Config(
            relay, port=port, lifespan="off", log_level="error", date_header=False, server_header=False
        )
        await uvicorn.Server(config).serve()


async def microseconds_each(program: Program, method: str, body: bytes, requests: list[dict[str, str]]) -> float:
    waiting = iter(requests)

    async def send() -> None:
        async with client.request(method, f"{program.url}/orders", headers=next(waiting), data=body or None) as reply:
            if await reply.read() != BODY:
                raise RuntimeError(f"the reply was not the service's: status {reply.status}")

    async with aiohttp.ClientSession() as client:
        return await cpu_each(program, send, len(requests), CONNECTIONS) * 1e6


async def main(folder: Path, count: int) -> None:
    # Imported here to keep them out of the relay's memory.
    from aiohttp import web
    from cryptography.hazmat.primitives.asymmetric import ec

    from sidecar.token import Signer, request_claims

    signer = Signer(ec.generate_private_key(ec.SECP256R1()), "benchmark")

    async def service(request: web.BaseRequest) -> web.Response:
        await request.read()
        return (
            web.json_response({"keys": [signer.public_jwk()]}) if request.path == "/keys" else web.Response(body=BODY)
        )

    runner, port = web.ServerRunner(web.Server(service, access_log=None)), free_port()
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    upstream = f"http://127.0.0.1:{port}"
    flags = ["--upstream", upstream, "--audience", "shop", "--jwks", f"{upstream}/keys", "--port", "{port}"]
    python, env = (sys.executable, "-m"), {"PYTHONPATH": str(ROOT)}
    async with (
        running(folder, *python, "benchmarks.sidecar", "relay", upstream, "{port}", env=env) as relay,
        running(folder, *python, "benchmarks.sidecar", "checking", upstream, "{port}", env=env) as checking,
        running(folder, Path(sys.executable).with_name("toolway"), "sidecar", *flags) as proxy,
    ):
        for method, body, headers in [("GET", b"", {}), ("POST", BODY, {"Content-Type": "application/json"})]:
            claims = IDENTITY | CALL | request_claims(method, "/orders", headers.items(), body)
            rounds = []
            for size in [100, *[count] * ROUNDS]:
                requests = [headers | {"X-Agent-Context": signer.sign(claims)} for _ in range(size)]
                rounds.append(
                    [await microseconds_each(side, method, body, requests) for side in (relay, checking, proxy)]
                )
            del rounds[0]  # The warm-up.
            bare, least, ours = map(statistics.median, zip(*rounds, strict=True))
            print(f"signed {method}: relay {bare:.0f} µs, checking {least:.0f} µs ({least / bare:.2f} times),", end=" ")
            print(f"proxy {ours:.0f} µs ({ours / bare:.2f} times)")
        print(f"peak memory: relay {relay.megabytes('VmHWM'):.0f} MB, proxy {proxy.megabytes('VmHWM'):.0f} MB")
    await runner.cleanup()


if __name__ == "__main__":
    import uvloop

    if sys.argv[1:2] in (["relay"], ["checking"]):
        uvloop.run(run_relay(sys.argv[1], sys.argv[2], int(sys.argv[3])))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            uvloop.run(main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 2000))
