"""What stands on either side of the gateway: a proxy that records the model, and a service that records calls."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from benchmarks.real_model.bfcl import Case

_DONE = 'data: {"choices": [{"index": 0, "delta": {"content": "Done."}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'
_CHANGING = re.compile(r'Today is \w+, [\d-]+|"(?:tool_call_)?id": "[^"]*"')


def document(cases: Sequence[Case]) -> dict[str, Any]:
    def operation(case: Case) -> dict[str, Any]:
        return {
            "operationId": case.tool,
            "description": case.description,
            "requestBody": {"required": True, "content": {"application/json": {"schema": case.schema}}},
            "responses": {"200": {"description": "Done."}},
        }

    paths = {f"/service/{case.id}": {"post": operation(case)} for case in cases}
    return {"openapi": "3.1.0", "info": {"title": "BFCL", "version": "4"}, "paths": paths}


class Servers:
    """Each prompt goes to the model once. Its reply is kept in a file, and is replayed to other arms and later runs."""

    def __init__(self, http: aiohttp.ClientSession, model_url: str, file: Path) -> None:
        self.received: defaultdict[str, list[str]] = defaultdict(list)
        """By case, the bodies that reached the service."""
        self.turns: defaultdict[str, list[str]] = defaultdict(list)
        """By case, the streams that the model sent."""
        self._http, self._model_url, self._file = http, model_url, file
        file.touch()
        self._recorded = {it["key"]: it["stream"] for it in map(json.loads, file.read_bytes().splitlines())}
        self.app = web.Application()
        self.app.router.add_post("/service/{case}", self._receive)
        self.app.router.add_post("/model/{case}/chat/completions", self._complete)

    async def _receive(self, request: web.Request) -> web.Response:
        self.received[request.match_info["case"]].append(await request.text())
        return web.json_response({"ok": True})

    async def _complete(self, request: web.Request) -> web.Response:
        case, body = request.match_info["case"], await request.json()
        # The closing words are not measured, so the model is spared them.
        if self.received[case]:
            return web.Response(text=_DONE, content_type="text/event-stream")
        key = hashlib.sha256(_CHANGING.sub("", json.dumps(body)).encode()).hexdigest()
        if key not in self._recorded:
            async with self._http.post(f"{self._model_url}/chat/completions", json=body) as response:
                response.raise_for_status()
                self._recorded[key] = await response.text()
            with self._file.open("a") as file:
                print(json.dumps({"key": key, "case": case, "request": body, "stream": self._recorded[key]}), file=file)
        self.turns[case].append(self._recorded[key])
        return web.Response(text=self._recorded[key], content_type="text/event-stream")
