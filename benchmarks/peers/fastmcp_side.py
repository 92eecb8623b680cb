"""Runs in FastMCP's environment: `serve DOCUMENT PORT`, or `convert DOCUMENT` to print the CPU seconds it takes."""

import asyncio
import json
import sys
import time
from pathlib import Path

import httpx2
from fastmcp import FastMCP

document = json.loads(Path(sys.argv[2]).read_bytes())
if sys.argv[1] == "serve":
    client = httpx2.AsyncClient(base_url=document["servers"][0]["url"], trust_env=False)
    server = FastMCP.from_openapi(document, client=client)
    options = {"show_banner": False, "log_level": "error", "stateless_http": True, "json_response": True}
    server.run("http", host="127.0.0.1", port=int(sys.argv[3]), **options)
else:
    client = httpx2.AsyncClient(base_url="http://127.0.0.1", trust_env=False)

    async def convert(each: object) -> int:
        return len(await FastMCP.from_openapi(each, client=client).list_tools())

    asyncio.run(convert(json.loads(Path("orders.json").read_bytes())))  # Its first use imports more.
    started = time.process_time()
    count = asyncio.run(convert(document))
    print(json.dumps([count, time.process_time() - started]))
